# Sourced by the other scripts, from the repository's root. What they install goes in .tools/.
for tool in uv redis-server valkey-server nginx fail2ban; do
    PATH="$PATH:$PWD/.tools/$tool/bin"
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

# A server whose conda-forge package has the same name as its program.
from_conda_forge() {
    for conda in micromamba mamba conda; do
        have "$conda" || continue
        echo "Installing $1 from conda-forge into .tools/" >&2
        "$conda" create --quiet --yes --prefix "$PWD/.tools/$1" \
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
        printf '#!/bin/sh\nPYTHONPATH="%s" exec python3 "%s" --config "%s" "$@"\n' \
            "$PWD/usr/lib/python3/dist-packages" "$PWD/usr/bin/fail2ban-regex" "$PWD/etc/fail2ban" \
            >bin/fail2ban-regex
        chmod +x bin/fail2ban-regex
    ) >&2
}

need_redis() {
    have redis-server || from_conda_forge redis-server || from_apt redis-server ||
        stop "redis-server is missing. Type one of these, and run this again:" \
            "  sudo apt-get install redis-server" \
            "  brew install redis" \
            "  conda install -c conda-forge redis-server"
}
