#include "control/cli/json.h"

#include <utf8cpp/utf8/core.h>

#include "control/cli/output.h"
#include "proto/base64.h"
#include "proto/text.h"

namespace mx::cli {
namespace {

std::string dump_json(const Json& value, bool as_ascii) {
  return value.dump(-1, ' ', as_ascii, Json::error_handler_t::replace);
}

bool is_bare_word(const Json& value) {
  if (!value.is_string()) return false;
  const auto& text = value.get_ref<const std::string&>();
  return !text.empty() &&
         std::all_of(text.begin(), text.end(), [](char byte) { return byte > '"' && byte < 0x7F && byte != '\\'; });
}

}  // namespace

void print_json(const Json& value) { print_line(dump_json(value, true)); }

void set_bytes(Json& object, const std::string& name, const std::string& bytes) {
  if (utf8::is_valid(bytes.begin(), bytes.end())) {
    object[name] = bytes;
  } else {
    object[name + "_base64"] = proto::to_base64(bytes);
  }
}

std::string format_fields(const Json& object) {
  std::string line;
  for (const auto& field : object.items()) {
    const Json& value = field.value();
    line += (line.empty() ? "" : " ") + field.key() + "=" +
            (is_bare_word(value) ? value.get<std::string>() : proto::printable(dump_json(value, false)));
  }
  return line;
}

}  // namespace mx::cli
