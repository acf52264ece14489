#!/bin/sh
# Makes the environment for the linters and tests in the folder $1: this package, and what requirements.txt pins.
set -eu
venv=$1 here=$(dirname "$0")

rm -rf "$venv" "$venv-uv"
python3 -m venv "$venv-uv"
"$venv-uv/bin/pip" install --quiet uv==0.13.15

# uv does not read pip's settings.
index=${PIP_INDEX_URL:-$("$venv-uv/bin/pip" config get global.index-url 2>/dev/null || true)}
[ -z "$index" ] || export UV_DEFAULT_INDEX="${UV_DEFAULT_INDEX:-$index}"
export UV_SYSTEM_CERTS=1

# Harbor needs Python 3.12. uv looks along PATH, and fetches one if it finds none.
for folder in "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.1[23]*/bin; do
	PATH=$PATH:$folder
done
uv=$venv-uv/bin/uv
"$uv" venv --quiet --python '>=3.12,<3.14' "$venv"
"$uv" pip install --quiet --python "$venv" --requirements "$here/requirements.txt"
"$uv" pip install --quiet --python "$venv" --no-deps --no-build-isolation --editable "$here"
touch "$venv/installed"
