// Usage: host BROKER PLUGIN...
// Loads the plugins side by side, runs and unloads them, and does it all again.
#include <dlfcn.h>

#include <cstdio>

int main(int argc, char** argv) {
  for (int round = 0; round < 2; ++round) {
    void* plugins[8] = {};
    for (int index = 2; index < argc && index < 8; ++index) {
      plugins[index] = dlopen(argv[index], RTLD_NOW | RTLD_LOCAL);
      if (plugins[index] == nullptr) return std::fprintf(stderr, "%s\n", dlerror()), 1;
    }
    for (void* plugin : plugins) {
      if (plugin != nullptr) reinterpret_cast<void (*)(const char*)>(dlsym(plugin, "run_plugin"))(argv[1]);
    }
    for (void* plugin : plugins) {
      if (plugin != nullptr) dlclose(plugin);
    }
  }
}
