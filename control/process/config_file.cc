#include "control/process/config_file.h"

#include <absl/strings/str_split.h>
#include <fmt/core.h>
#include <re2/re2.h>

#include <set>

#include "proto/text.h"

namespace mx::control {

std::vector<ConfigLine> parse_config(std::string_view text, const std::function<bool(const std::string&)>& is_flag) {
  const RE2 comment(R"(\s*(?:#.*)?)", RE2::Latin1);
  const RE2 setting(R"re(\s*(?:--)?([\w-]+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s"'#].*?))(?:\s+#.*|\s*))re", RE2::Latin1);
  const std::string lines(text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0));
  std::vector<ConfigLine> settings;
  std::set<std::string> names;
  unsigned number = 0;
  for (const absl::string_view piece : absl::StrSplit(lines, '\n')) {
    const auto refusal = [at = ++number](const std::string& cause) {
      return std::runtime_error(fmt::format("--config, line {}: {}", at, cause));
    };
    const std::string line(absl::StripSuffix(piece, "\r"));
    if (line.find('\0') != std::string::npos) throw refusal("the file holds a NUL byte; save it as UTF-8");
    if (line.find('\r') != std::string::npos) throw refusal("save the file with LF or CRLF line ends");
    if (RE2::FullMatch(line, comment)) continue;
    std::string name;
    std::string double_quoted;
    std::string single_quoted;
    std::string bare;
    if (!RE2::FullMatch(line, setting, &name, &double_quoted, &single_quoted, &bare)) {
      throw refusal("expected `name = value`, not " + proto::in_quotes(line));
    }
    if (!is_flag(name)) throw refusal("there is no flag named " + name);
    if (!names.insert(name).second) throw refusal(name + " is set a second time");
    settings.push_back({name, double_quoted.append(single_quoted).append(bare)});
  }
  return settings;
}

}  // namespace mx::control
