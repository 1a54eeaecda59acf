#!/bin/bash
# Installs the SDK under a temporary root, and outside the checkout builds on it by each recipe of docs/linking.md,
# shared and static. The programs then run against the installed broker.
set -euo pipefail
trap 'echo "failed at line $LINENO: $BASH_COMMAND" >&2' ERR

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

# Fails, and shows them, when lines of the input match.
refuse() { ! grep -E "$1"; }

# Enters a new folder with the echo example, and with the guide's recipe in the language $1 as the file $2.
echo_project() {
  mkdir "$work/$1"
  cd "$work/$1"
  cp "$MX_SOURCE"/client/examples/echo/* .
  sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/{/^\`\`\`/d;p}" "$MX_SOURCE/docs/linking.md" >"$2"
}

ask() { "$1" "$address" installed | grep 'installed -> INSTALLED'; }
loads_sdk() { readelf --dynamic "$1" | grep -E 'NEEDED.*\[libmultiplexer\.so\.[0-9]'; }
is_static() { readelf --dynamic "$1" | refuse libmultiplexer; }

meson install -C "$MX_BUILD" --no-rebuild --quiet --destdir "$work/root"
package=$(find "$work/root" -name multiplexer.pc)
prefix=$work/root$(sed -n 's/^prefix=//p' "$package")
libraries=${package%/pkgconfig/*}
sed -i "s|^prefix=.*|prefix=$prefix|" "${package%/*}"/*.pc
export PKG_CONFIG_PATH=${package%/*} CMAKE_PREFIX_PATH=$prefix CMAKE_GENERATOR=Ninja
export CXXFLAGS="-Wall -Wextra -Werror -DMULTIPLEXER_LEAN_HEADERS"

"$prefix/bin/mxd" --rules "$MX_SOURCE/client/examples/echo/echo.rules" --address 127.0.0.1:0 --port-file "$work/address" &
started=("$!")
await test -s "$work/address"
address=$(cat "$work/address")

echo "== exports"
nm --dynamic --defined-only --demangle "$libraries"/libmultiplexer*.so | cut -s -d' ' -f3- | cut -d'(' -f1 >"$work/exports"
grep -x 'multiplexer::Client::query' "$work/exports"
refuse '^([a-zA-Z -]+ (for|to) )?(multiplexer::(core|links|detail|flow)|mx::(proto|http)|std|asio|fmt|CLI|nlohmann)::' <"$work/exports"
refuse 'stream::(Session|StreamFrame)|device::Channels|HttpServer::Service' <"$work/exports"
ldd "$libraries/libmultiplexer.so" | refuse 'librte|liburing|libre2|mimalloc'

echo "== Meson"
echo_project meson meson.build
meson setup build --buildtype plain
meson compile -C build
build/backend "$address" >backend.log &
started=("$!" "${started[@]}")
await grep -q ready backend.log
loads_sdk build/client
ask build/client
sed -i "s/dependency('multiplexer')/dependency('multiplexer-static')/" meson.build
meson compile -C build client
is_static build/client
ask build/client

echo "== pkg-config"
echo_project sh recipe
bash -e recipe
loads_sdk client
LD_LIBRARY_PATH=$libraries ask ./client
read -ra flags < <(pkg-config --libs multiplexer-static)
c++ client.o "${flags[@]}" -o client
is_static client
ask ./client
for example in device/example/sink stream/example/ticker; do
  read -ra flags < <(pkg-config --cflags --libs "multiplexer-${example%%/*}")
  c++ -std=c++20 -Wall -Wextra -Werror -DMULTIPLEXER_LEAN_HEADERS "$MX_SOURCE/client/libraries/$example.cc" "${flags[@]}" \
    "-Wl,-rpath,$libraries" -o example
  ./example --help | grep -e --count
done
if pkg-config --exists multiplexer-dpdk; then
  read -ra flags < <(pkg-config --cflags --libs multiplexer-dpdk)
  c++ -std=c++20 -I. -DMULTIPLEXER_LEAN_HEADERS "$MX_SOURCE/client/examples/dpdk/client.cc" "${flags[@]}" \
    "-Wl,-rpath,$libraries" -o example
  { ./example 2>&1 || true; } | grep usage:
fi

echo "== CMake"
unset PKG_CONFIG_PATH
echo_project cmake CMakeLists.txt
cmake -B build
cmake --build build --target client
loads_sdk build/client
ask build/client
cmake -B build -Dmultiplexer_USE_STATIC_LIBS=ON
cmake --build build --target client
is_static build/client
ask build/client
echo 'type { type: 300 name: "ADDED" }' >>echo.rules
cmake --build build --target echo_constants_header
grep -r 'ADDED = 300' build/echo_constants.include

echo "== plugins and components"
cp -r "$MX_SOURCE/test/client/installed" "$work/with space"
cd "$work/with space"
echo 'type { type: 401 name: "OWN" }' | cat ../cmake/echo.rules - >first.rules
echo 'type { type: 402 name: "OWN" }' | cat ../cmake/echo.rules - >second.rules
cmake -B build
cmake --build build
build/host "$address" build/libfirst.so build/libsecond.so | diff - <(printf 'PLUGIN %s\n' 401 402 401 402)
build/libraries | grep -x '114 0 1 1 refused'
read -ra flags < <(PKG_CONFIG_PATH=${package%/*} pkg-config --libs multiplexer-{cluster,device,stream}-static)
c++ build/CMakeFiles/libraries.dir/libraries.cc.o "$libraries/libmultiplexer-testing.a" -lgtest "${flags[@]}" -o libraries
is_static libraries
cmake -B build -Dmultiplexer_USE_STATIC_LIBS=ON
cmake --build build --target libraries
is_static build/libraries
build/libraries | grep -x '114 0 1 1 refused'
