#!/usr/bin/env bash
# Tries each way of getting Splinter, from what has been committed. It needs bubblewrap.
#
#   run-scripts/install.sh [--debug]
#
# `cargo install` takes a git URL, and then the packages that `cargo package` makes. Each binary runs
# the demo where there is nothing else but the system's libraries. Then an application takes the
# client and the embedded server as git dependencies, and pip installs the Python package.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# All builds share their dependencies.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$root/target}/install
export SPLINTER_CACHE_DIR=$CARGO_TARGET_DIR/splinter-cache
cd "$scratch"
git clone --quiet "$root" clone
url=file://$scratch/clone

libraries=/lib/$(uname -m)-linux-gnu
case $(uname -m) in
    aarch64) loader=/lib/ld-linux-aarch64.so.1 ;;
    *) loader=/lib64 ;;
esac

demo() {
    bwrap --unshare-all --clearenv --die-with-parent --proc /proc --dev /dev --tmpfs /tmp \
        --ro-bind /sys /sys --ro-bind "$libraries" "$libraries" --ro-bind "$loader" "$loader" \
        --ro-bind "$1/bin/splinter" /splinter --chdir /tmp /splinter demo
}

from_git() {
    cargo install --quiet --locked --git "$url" --root from-git "$@" splinter
    demo from-git
}

from_packages() {
    local unpublished package name
    mapfile -t unpublished < <(cd clone && git grep -l '^publish = false' -- '*/Cargo.toml' |
        grep -v fuzz | xargs sed -n 's/^name = "\(splinter.*\)"/--exclude=\1/p')
    rm -rf "$CARGO_TARGET_DIR/package"
    (cd clone && cargo package --quiet --locked --no-verify --workspace "${unpublished[@]}")
    mkdir packages
    # Without a registry that has them, the packages are told where to find each other.
    echo '[patch.crates-io]' >patch.toml
    for package in "$CARGO_TARGET_DIR"/package/*.crate; do
        name=$(basename "${package%-*}")
        mkdir "packages/$name"
        tar -xzmf "$package" -C "packages/$name" --strip-components 1
        [[ $name == splinter ]] || echo "$name.path = '$scratch/packages/$name'" >>patch.toml
    done
    cargo install --quiet --path packages/splinter --config "$scratch/patch.toml" \
        --root from-packages "$@"
    demo from-packages
}

as_dependency() {
    cargo new --quiet --vcs none application
    cat >application/src/main.rs <<'END'
fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = splinter_server::Server::embedded()?;
    let client = splinter_client::blocking::Client::connect(server.address())?;
    client.install(splinter_ext::KV, splinter_client::Replace::Always)?;
    let total: i64 = client.invoke("kv.increment", ("counters", b"visits", 2))?;
    assert_eq!(total, 2);
    Ok(())
}
END
    cd application
    printf "splinter-%s.git = '$url'\n" client ext server >>Cargo.toml
    cargo run --quiet
    RUSTDOCFLAGS='-D warnings' cargo doc --quiet --no-deps --package splinter-client
}

with_pip() (
    cd "$scratch"
    python3 -m venv python
    python/bin/pip install --quiet --disable-pip-version-check "git+$url" mypy numpy pytest uvloop
    SPLINTER=$scratch/from-git/bin/splinter python/bin/pytest --quiet -k 'not cluster' \
        clone/client-runtime/python/tests
)

from_git "$@"
from_packages "$@"
as_dependency
with_pip
echo "all four ways work"
