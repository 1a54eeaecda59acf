// Seeded input for the parsers: protobuf in every encoding that is allowed and many that are not, and mutations.
#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <string_view>

namespace mx::proto::testing {

class Inputs {
 public:
  explicit Inputs(std::uint64_t seed) : random_(seed) {}

  // Mostly valid: fields in any order and of any wire type, padded varints, groups and override rules.
  std::string envelope();
  std::string batch();
  // With a few bytes changed, added, dropped or repeated.
  std::string mutated(std::string bytes);

 private:
  std::uint64_t below(std::uint64_t bound) { return random_() % bound; }
  std::uint64_t number() { return random_() >> below(64); }
  std::string noise(std::size_t size);
  std::string varint(std::uint64_t value);
  std::string tag(std::uint32_t field, unsigned wire_type);
  std::string bytes_field(std::uint32_t field, std::string_view bytes);
  std::string any_field(std::uint32_t field, int depth);
  std::string envelope_field(std::uint32_t field);

  std::mt19937_64 random_;
};

}  // namespace mx::proto::testing
