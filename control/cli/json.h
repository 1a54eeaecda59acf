// JSON output: one value a line. Ids are decimal strings, since many readers hold numbers as doubles. Any thread.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace mx::cli {

using Json = nlohmann::ordered_json;

void print_json(const Json& value);

// Sets `name` to the bytes if they are UTF-8, and else `name`_base64, so that no byte is lost.
void set_bytes(Json& object, const std::string& name, const std::string& bytes);

// The same fields for people: `name=value ...`, with strings quoted where they need it.
std::string format_fields(const Json& object);

}  // namespace mx::cli
