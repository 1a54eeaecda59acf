// libFuzzer's way into the targets: `fuzz_parsers --target=NAME --seeds=FOLDER ...` also writes the seeds there.
#include <google/protobuf/stubs/logging.h>

#include <fstream>

#include "test/fuzz/targets.h"

namespace {
const mx::fuzz::Target* chosen_target = nullptr;
}

extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  std::string folder;
  for (const std::string& argument : std::vector<std::string>(*arguments, *arguments + *count)) {
    if (argument.starts_with("--seeds=")) folder = argument.substr(argument.find('=') + 1);
    for (const mx::fuzz::Target* const target : mx::fuzz::kTargets) {
      if (argument == std::string("--target=") + target->name) chosen_target = target;
    }
  }
  if (chosen_target == nullptr) {
    std::fputs("give --target=NAME, with a name from `scripts/fuzz --help`\n", stderr);
    std::exit(2);
  }
  google::protobuf::SetLogHandler(nullptr);
  const std::vector<std::string> seeds = chosen_target->seeds();
  for (std::size_t index = 0; index < seeds.size() && !folder.empty(); ++index) {
    std::ofstream(folder + "/seed-" + std::to_string(index), std::ios::binary) << seeds[index];
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  chosen_target->run({reinterpret_cast<const char*>(data), size});
  return 0;
}
