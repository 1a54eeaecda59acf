// Fuzz targets: the envelope and batches, against libprotobuf.
#include "test/fuzz/targets.h"
#include "test/proto/inputs.h"
#include "test/proto/reference.h"

namespace mx::fuzz {
namespace {

using proto::testing::Inputs;

template <std::string (Inputs::*kGenerate)()>
std::vector<std::string> generated_seeds() {
  Inputs inputs(1);
  std::vector<std::string> seeds(50);
  for (std::string& seed : seeds) seed = (inputs.*kGenerate)();
  return seeds;
}

// The last four bytes say where to put which into the rest, for a second body that may have the first one's shape.
void fuzz_envelope(std::string_view input) {
  proto::testing::compare_envelope(input);
  if (input.size() < 5) return;
  const std::string_view first = input.substr(0, input.size() - 4);
  const std::string_view edit = input.substr(first.size());
  std::string second(first);
  second.replace(static_cast<std::uint8_t>(edit[0]) % first.size(), edit[1] & 3, edit.substr(2, (edit[1] >> 2) & 3));
  proto::testing::compare_shape(first, second);
}

}  // namespace

const Target kEnvelope{"envelope", fuzz_envelope, generated_seeds<&Inputs::envelope>};
const Target kBatches{"batches", [](std::string_view input) { proto::testing::compare_batch(input); },
                      generated_seeds<&Inputs::batch>};

}  // namespace mx::fuzz
