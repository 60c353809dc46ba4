# Sourced by the other scripts, from the repository's root. What they install goes in .tools/.
for tool in uv redis-server valkey-server nginx fail2ban; do
    PATH="$PATH:$PWD/.tools/$tool/bin"
done

# Whether every user may enter this folder and each one above it.
is_open_to_all() (
    cd -P "$1" || exit 1
    while [ -n "$(find . -prune -perm -001)" ]; do
        [ "$PWD" != / ] || exit 0
        cd ..
    done
    exit 1
)

# PostgreSQL and PgBouncer refuse to run as root, so root's tests run them as the user nobody. They
# go in /opt only if that user cannot reach the checkout, as under /root.
mkdir -p .tools
database_tools="$(cd -P .tools && pwd)"
[ "$(id -u)" != 0 ] || is_open_to_all .tools || database_tools=/opt/throttle-tools
# Debian keeps PostgreSQL's server programs off the PATH.
for folder in "$database_tools/postgresql/bin" "$database_tools/pgbouncer/bin" /usr/lib/postgresql/*/bin; do
    PATH="$PATH:$folder"
done

have() { command -v "$1" >/dev/null 2>&1; }

stop() {
    printf '%s\n' "$@" >&2
    exit 1
}

need_uv() {
    have uv && return
    echo "Installing uv into .tools/" >&2
    # Debian's Python can lack either venv or pip.
    python3 -m pip install --quiet --upgrade --target .tools/uv uv 2>/dev/null ||
        { python3 -m venv .tools/uv && .tools/uv/bin/python -m pip install --quiet uv; } ||
        stop "Could not install uv. Install it (https://docs.astral.sh/uv/), and run this again."
}

# The arguments are a conda-forge package and, unless it is .tools, the folder to put it in.
from_conda_forge() {
    for conda in micromamba mamba conda; do
        have "$conda" || continue
        echo "Installing $1 from conda-forge into ${2:-.tools}/" >&2
        "$conda" create --quiet --yes --prefix "${2:-$PWD/.tools}/$1" \
            --override-channels --channel conda-forge "$1" >&2 && return
    done
    return 1
}

from_apt() {
    [ "$(id -u)" = 0 ] && have apt-get || return 1
    echo "Installing $1 with apt" >&2
    apt-get update -qq >&2 &&
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$1" >&2
}

# Only unpacked: to install it would start a service that changes the firewall.
unpack_fail2ban() {
    have apt-get && mkdir -p .tools/fail2ban/bin || return 1
    echo "Unpacking Debian's fail2ban into .tools/" >&2
    (
        cd .tools/fail2ban
        apt-get download -qq fail2ban 2>/dev/null || { apt-get update -qq && apt-get download -qq fail2ban; }
        dpkg --extract fail2ban_*.deb . || exit 1
        printf '#!/bin/sh\nPYTHONPATH="%s" exec "%s" "%s" --config "%s" "$@"\n' \
            "$PWD/usr/lib/python3/dist-packages" "$(command -v python3)" \
            "$PWD/usr/bin/fail2ban-regex" "$PWD/etc/fail2ban" >bin/fail2ban-regex
        chmod +x bin/fail2ban-regex
    ) >&2
}

# A Debian package and the libraries that it lacks, only unpacked: to install it would start a
# service. The arguments are the package and its programs.
unpack_server() (
    umask 022
    have apt-get && mkdir -p "$database_tools/$1/bin" && cd "$database_tools/$1" || exit 1
    echo "Unpacking Debian's $1 into $PWD" >&2
    download() {
        # LLVM and Z3 are large, and serve only PostgreSQL's optional JIT compiler.
        missing=$(apt-get install --simulate --no-install-recommends "$1" |
            awk '/^Inst lib/ && !/^Inst lib(llvm|z3|c6)/ { print $2 }')
        # The package named postgresql is empty, and depends on the current release.
        release=$(apt-cache depends "$1" | awk '/Depends: postgresql-[0-9]/ { print $2 }')
        apt-get download -qq "$1" $release $missing
    }
    download "$1" 2>/dev/null || { apt-get update -qq && download "$1"; } >&2 || exit 1
    for package in *.deb; do
        dpkg --extract "$package" . && rm "$package" || exit 1
    done
    libraries=$(find "$PWD" -type d -name '*-linux-gnu*' | tr '\n' :)
    shift
    for name; do
        program=$(find "$PWD/usr" -type f -path "*bin/$name")
        [ -n "$program" ] || exit 1
        printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' "${libraries%:}" "$program" >"bin/$name"
        chmod +x "bin/$name"
    done
)

need_postgres() {
    { have initdb && have postgres; } || unpack_server postgresql initdb postgres ||
        from_conda_forge postgresql "$database_tools" ||
        stop "PostgreSQL's server is missing. Type one of these, and run this again:" \
            "  sudo apt-get install postgresql" \
            "  brew install postgresql" \
            "  conda install -c conda-forge postgresql"
}

need_redis() {
    have redis-server || from_conda_forge redis-server || from_apt redis-server ||
        stop "redis-server is missing. Type one of these, and run this again:" \
            "  sudo apt-get install redis-server" \
            "  brew install redis" \
            "  conda install -c conda-forge redis-server"
}

# Inter is the console's first choice of font.
need_chromium() {
    have chromium || { from_apt chromium && from_apt fonts-inter; } ||
        stop "Chromium is missing. Put it on the PATH as chromium, and run this again:" \
            "  sudo apt-get install chromium fonts-inter"
}

# Prints the path of the newest Python that conda-forge, or else uv, can supply.
find_newest_python() {
    if [ -x .tools/python/bin/python ] || from_conda_forge python; then
        echo "$PWD/.tools/python/bin/python"
    else
        uv python install --no-bin --install-dir .tools/pythons 3 >&2
        ls -d "$PWD"/.tools/pythons/cpython-3.*/bin/python3 | sort -V | tail -n 1
    fi
}
