#include "proto/text.h"

#include <utf8cpp/utf8/core.h>

namespace mx::proto {

std::string printable(std::string_view bytes) {
  std::string text;
  const auto escape = [&](unsigned char byte) {
    constexpr std::string_view kDigits = "0123456789abcdef";
    text += byte == '\n' ? std::string("\\n") : std::string{'\\', 'x', kDigits[byte >> 4], kDigits[byte & 15]};
  };
  while (!bytes.empty()) {
    const auto valid = static_cast<std::size_t>(utf8::find_invalid(bytes.begin(), bytes.end()) - bytes.begin());
    for (std::size_t at = 0; at < valid; ++at) {
      const auto byte = static_cast<unsigned char>(bytes[at]);
      if (byte == 0xC2 && static_cast<unsigned char>(bytes[at + 1]) < 0xA0) {  // the C1 controls, U+0080 to U+009F
        escape(byte);
        escape(bytes[++at]);
      } else if (byte < ' ' || byte == 0x7F) {
        escape(byte);
      } else {
        text += bytes[at];
      }
    }
    if (valid == bytes.size()) break;
    escape(bytes[valid]);
    bytes.remove_prefix(valid + 1);
  }
  return text;
}

std::string escaped(std::string_view bytes) {
  std::string text;
  for (const char each : printable(bytes)) text.append(each == '"' || each == '\\' ? "\\" : "").push_back(each);
  return text;
}

std::string in_quotes(std::string_view bytes) {
  constexpr std::size_t kShownBytes = 200;
  return '"' + printable(bytes.substr(0, kShownBytes)) + (bytes.size() > kShownBytes ? "\"..." : "\"");
}

}  // namespace mx::proto
