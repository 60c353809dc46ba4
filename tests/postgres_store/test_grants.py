"""Who may use the table, where default privileges open new tables to roles served over HTTP."""

import re

import pytest

from ..support.processes import ROOT
from .calls import spending
from .test_table import FORMAT_1


@pytest.fixture
def sql(shared_postgres, table):
    """Runs SQL where `owner`'s tables are granted to `web` and `service`, and read by all."""

    def run(statement):
        statement = re.sub(r"\b(owner|web|service|my_app)\b", rf"{table}_\1", statement)
        statement = re.sub(r"\bthrottle_states\b", f"{table}_owner.{table}", statement)
        return shared_postgres.sql(statement)

    for role in "owner", "service", "my_app":
        run(f"CREATE ROLE {role} LOGIN PASSWORD 'a'; ALTER ROLE {role} SET search_path = owner")
    run(
        "CREATE ROLE web; CREATE SCHEMA owner AUTHORIZATION owner;"
        "GRANT USAGE ON SCHEMA owner TO PUBLIC;"
        "ALTER DEFAULT PRIVILEGES FOR ROLE owner IN SCHEMA owner"
        " GRANT ALL ON TABLES TO web, service;"
        "ALTER DEFAULT PRIVILEGES FOR ROLE owner GRANT SELECT ON TABLES TO PUBLIC"
    )
    return run


@pytest.fixture
def count_as(shared_postgres, open_store, table, caplog):
    def count(role):
        store = open_store(shared_postgres.url.replace("postgres@", f"{table}_{role}:a@"))
        assert store.apply(spending("a")).admitted
        store.close()
        assert caplog.messages == []

    return count


def users(sql):
    query = "SELECT has_table_privilege('{}', 'throttle_states', 'SELECT, DELETE, TRUNCATE')"
    roles = "owner", "web", "service", "my_app"
    return {role for role in roles if sql(query.format(role)) == [(True,)]}


def test_only_its_owner_can_use_a_new_table(sql, count_as):
    count_as("owner")
    assert users(sql) == {"owner"}


def test_a_table_of_an_earlier_release_keeps_only_the_logins_that_can_write(sql, count_as):
    sql("SET ROLE owner;" + FORMAT_1.format("throttle_states"))
    assert users(sql) == {"owner", "web", "service", "my_app"}
    count_as("owner")
    assert users(sql) == {"owner", "service"}


@pytest.mark.parametrize("through_a_group", [False, True])
def test_a_site_that_followed_the_earlier_recipe_keeps_working(
    sql, count_as, table, through_a_group
):
    grantee = f"{table}_group" if through_a_group else "my_app"
    sql(
        f"CREATE ROLE {table}_group ROLE my_app; SET ROLE owner;"
        f"{FORMAT_1.format('throttle_states')};"
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON throttle_states TO {grantee}"
    )
    for role in "my_app", "owner", "my_app":
        count_as(role)
    assert "web" not in users(sql)


def test_the_manuals_recipe_lets_in_only_the_app(sql, count_as):
    [recipe] = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/stores.md").read_text(), re.DOTALL)
    sql(f"SET ROLE owner; {recipe}")
    count_as("my_app")
    assert users(sql) == {"owner", "my_app"}


def test_a_group_keeps_the_table_if_a_server_logs_in_as_its_member(sql, count_as):
    sql(f"GRANT web TO my_app; SET ROLE owner; {FORMAT_1.format('throttle_states')}")
    for role in "my_app", "owner", "my_app":
        count_as(role)
    assert users(sql) == {"owner", "web", "service", "my_app"}


@pytest.mark.parametrize(
    "membership",
    [
        "ALTER ROLE my_app NOINHERIT; GRANT web TO my_app",  # PostgREST's `authenticator`.
        "ALTER ROLE my_app CREATEROLE; GRANT web TO my_app",  # Supabase's `postgres`.
        "GRANT web TO owner",
        "GRANT web, owner TO my_app",
    ],
)
def test_a_group_loses_the_table_if_no_server_depends_on_it(sql, count_as, membership):
    sql(f"{membership}; SET ROLE owner; {FORMAT_1.format('throttle_states')}")
    count_as("owner")
    assert "web" not in users(sql)
