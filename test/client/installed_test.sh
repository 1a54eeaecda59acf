#!/bin/bash
# Installs the SDK under a temporary root, builds the echo example outside the checkout by the guide's Meson recipe and
# by pkg-config alone, and runs it against the installed broker. A device and a stream are built by pkg-config too.
set -euo pipefail

work=$(mktemp -d)
started=()
clean_up() {
  for pid in "${started[@]}"; do
    kill "$pid"
    wait "$pid"
  done
  rm -rf "$work"
}
trap clean_up EXIT

await() {
  for _ in $(seq 600); do
    if "$@"; then return; fi
    sleep 0.05
  done
  echo "timed out: $*" >&2
  exit 1
}

meson install -C "$MX_BUILD" --no-rebuild --quiet --destdir "$work/root"
package=$(find "$work/root" -name multiplexer.pc)
prefix=$work/root$(sed -n 's/^prefix=//p' "$package")
sed -i "s|^prefix=.*|prefix=$prefix|" "${package%/*}"/*.pc
export PKG_CONFIG_PATH=${package%/*}

mkdir "$work/project"
cd "$work/project"
cp "$MX_SOURCE"/client/examples/echo/* .
# shellcheck disable=SC2016  # the backticks are Markdown's
sed -n '/^```meson$/,/^```$/{/^```/d;p}' "$MX_SOURCE/docs/sdk.md" > meson.build
meson setup build --buildtype plain
meson compile -C build
read -ra flags < <(pkg-config --cflags --libs multiplexer)
c++ -std=c++17 -Wall -Wextra -Werror -Ibuild client.cc "${flags[@]}" -o client

for example in device/example/sink stream/example/ticker; do
  read -ra own_flags < <(pkg-config --cflags --libs "multiplexer-${example%%/*}")
  c++ -std=c++20 -Wall -Wextra -Werror "$MX_SOURCE/client/libraries/$example.cc" "${own_flags[@]}" -o example
  ./example --help | grep -e --count
done

libraries=$(ldd client build/backend)
if grep -E 'librte|liburing|libre2|mimalloc' <<< "$libraries ${flags[*]}"; then exit 1; fi

"$prefix/bin/mxd" --rules echo.rules --address 127.0.0.1:0 --port-file address &
started=("$!")
await test -s address
build/backend "$(cat address)" > backend.log &
started=("$!" "${started[@]}")
await grep -q ready backend.log
./client "$(cat address)" installed | grep 'installed -> INSTALLED'
