# Sourced by the other scripts: goes to the project's root, and activates .venv with the given pip
# requirements installed. Set PYTHON to choose the interpreter.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
. .venv/bin/activate

install() {
  local stamp
  stamp=.venv/installed-$({ cat pyproject.toml; pwd; echo "$@"; } | cksum | cut -d' ' -f1)
  if [ ! -e "$stamp" ]; then
    echo "Installing into .venv: $*" >&2
    pip install --quiet --disable-pip-version-check "$@"
    touch "$stamp"
  fi
}
