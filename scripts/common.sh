# Shared by the scripts beside it, which run from the top of the checkout.

# Without cached bytecode, every command and worker compiles Django anew, which takes seconds.
unset PYTHONDONTWRITEBYTECODE

have() { command -v "$1" >/dev/null 2>&1; }

fail() {
    echo "$*" >&2
    exit 2
}

# The two ends of the supported range each have an environment of their own.
versions=${WAYPOST_TEST_VERSIONS:-}
case $versions in
'') venv=.venv ;;
oldest) venv=.venvs/oldest python_version=3.11 ;;
newest) venv=.venvs/newest python_version=3.14 ;;
*) fail "WAYPOST_TEST_VERSIONS must be oldest, newest or empty, not $versions." ;;
esac

# sudo may ask for a password only when somebody is there to type it.
as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif ! have sudo; then
        return 1
    elif [ -t 0 ]; then
        sudo "$@"
    else
        sudo -n "$@" 2>/dev/null
    fi
}

apt_install() {
    have apt-get && as_root true || return 1
    echo "Installing $* with apt-get" >&2
    as_root apt-get update -qq || true # One broken source need not stop the others.
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

brew_install() {
    have brew && brew install "$@"
}
