// A Zenoh router from its C library, configured by the JSON5 of its one argument. scripts/install-peers builds it.
#include <unistd.h>
#include <zenoh.h>

#include <iostream>
#include <string_view>

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: zenoh-router CONFIGURATION | --version\n";
    return 2;
  }
  if (std::string_view(argv[1]) == "--version") {
    std::cout << "Zenoh " ZENOH_C "\n";
    return 0;
  }
  zc_init_log_from_env_or("error");  // It names the cause of a failure below.
  z_owned_config_t configuration;
  z_owned_session_t session;
  if (zc_config_from_str(&configuration, argv[1]) != Z_OK || z_open(&session, z_move(configuration), nullptr) != Z_OK) {
    return 1;
  }
  pause();
}
