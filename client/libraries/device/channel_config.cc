// Parses and checks the configuration of channels. The device's thread.
#include "client/libraries/device/channel_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <fstream>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>
#include <system_error>

#include "client/libraries/device/split.h"
#include "client/libraries/flow/keys.h"
#include "multiplexer/endpoint.h"
#include "proto/reserved.h"
#include "proto/rules.h"

namespace multiplexer::device {
namespace {

constexpr std::string_view CHANNEL_PREFIX = "chans.";
constexpr std::uint16_t DEFAULT_BROKER_PORT = 1980;
constexpr auto CHANNEL_FIELDS =
    std::to_array<std::string_view>({"method", "type", "key", "address", "rateLogging", "timeout", "capacity",
                                     "capacityBytes", "batch", "confirm", "waitForReceiver"});

// What a device has acted on before it reads its file.
constexpr auto EARLY_PROPERTIES =
    std::to_array<const char*>({"id", "control", "catch-signals", "control-peer-type", "mq-config", "channel-config"});

// Adds one channel, given with its name among its fields, to `values`.
void add_channel(Properties::Values fields, std::set<std::string>& names, Properties::Values& values) {
  const std::string name = fields["name"];
  fields.erase("name");
  if (name.empty() || name.find('.') != std::string::npos) {
    throw std::invalid_argument(fmt::format("a channel needs a name without '.', and has {:?}", name));
  }
  if (!names.insert(name).second) {
    throw std::invalid_argument(fmt::format("the channel {:?} is given twice", name));
  }
  if (fields.empty()) {
    throw std::invalid_argument(fmt::format("the channel {:?} has nothing but a name", name));
  }
  for (auto& [field, value] : fields) {
    values[fmt::format("{}{}.{}", CHANNEL_PREFIX, name, field)] = std::move(value);
  }
}

std::string json_as_property(const std::string& key, const nlohmann::json& value) {
  if (value.is_string()) {
    return value.get<std::string>();
  }
  if (value.is_number() || value.is_boolean()) {
    return value.dump();
  }
  const auto is_item = [](const nlohmann::json& item) {
    return item.is_string() && item.get_ref<const std::string&>().find(';') == std::string::npos;
  };
  if (!value.is_array() || !std::all_of(value.begin(), value.end(), is_item)) {
    throw std::invalid_argument(
        fmt::format("{:?} must be text, a number, true, false or a list of texts without ';'", key));
  }
  return fmt::format("{}", fmt::join(value.get<std::vector<std::string>>(), ";"));
}

Properties::Values json_as_properties(const nlohmann::json& object, const char* what) {
  if (!object.is_object()) {
    throw std::invalid_argument(fmt::format("{} must be an object", what));
  }
  Properties::Values values;
  for (const auto& member : object.items()) {
    values[member.key()] = json_as_property(member.key(), member.value());
  }
  return values;
}

Properties::Values json_as_device(const nlohmann::json& device) {
  Properties::Values values;
  std::set<std::string> names;
  for (const auto& member : device.items()) {
    if (member.key() == "properties") {
      values.merge(json_as_properties(member.value(), "\"properties\""));
    } else if (member.key() == "channels" && member.value().is_array()) {
      for (const nlohmann::json& channel : member.value()) {
        add_channel(json_as_properties(channel, "a channel"), names, values);
      }
    } else if (member.key() != "id") {
      throw std::invalid_argument(fmt::format(
          R"(a device has "id", the object "properties" and the list "channels", and not this {:?})", member.key()));
    }
  }
  for (const char* const early : EARLY_PROPERTIES) {
    if (values.contains(early)) {
      throw std::invalid_argument(fmt::format("the property {0} comes too late here; give the flag --{0}", early));
    }
  }
  return values;
}

// The parser alone would keep the last of two members with one name, and so drop the first of two keys.
nlohmann::json parse_json_file(std::istream& file) {
  using Event = nlohmann::json::parse_event_t;
  std::vector<std::set<std::string>> names;  // of each open object
  const auto refuse_repeats = [&](int /*depth*/, Event event, const nlohmann::json& parsed) {
    if (event == Event::object_start) {
      names.emplace_back();
    } else if (event == Event::object_end) {
      names.pop_back();
    } else if (event == Event::key && !names.back().insert(parsed.get<std::string>()).second) {
      throw std::invalid_argument(fmt::format("an object has {} twice; several values go in a list", parsed.dump()));
    }
    return true;
  };
  return nlohmann::json::parse(file, refuse_repeats, /*allow_exceptions=*/true, /*ignore_comments=*/true);
}

const nlohmann::json& find_json_device(const nlohmann::json& file, const std::string& id) {
  if (!file.contains("devices") || !file["devices"].is_array()) {
    throw std::invalid_argument("there is no list \"devices\"");
  }
  const nlohmann::json* found = nullptr;
  for (const nlohmann::json& device : file["devices"]) {
    if (!device.contains("id") || !device["id"].is_string()) {
      throw std::invalid_argument("each device needs a text \"id\"");
    }
    if (device["id"] == id && std::exchange(found, &device) != nullptr) {
      throw std::invalid_argument(fmt::format("two devices have the id {:?}", id));
    }
  }
  if (found == nullptr) {
    throw std::invalid_argument(fmt::format("no device has the id {:?}; choose one with --id", id));
  }
  return *found;
}

void check_channel(const ChannelConfig& channel) {
  const auto require = [&](bool condition, std::string_view cause) {
    if (!condition) {
      throw std::invalid_argument(fmt::format("channel {:?}: {}", channel.name, cause));
    }
  };
  require(channel.capacity > 0 && channel.capacity_bytes > 0, "capacity and capacityBytes must be 1 or more");
  require(channel.rate_logging_seconds == 0 || channel.rate_logging_seconds >= 0.01,
          "rateLogging is 0 for none, or at least 0.01 seconds");
  require(channel.bound || channel.keys.size() <= 1, "a connect channel has one key at most");
  require(!channel.bound || !(channel.batch || channel.confirm || channel.wait_for_receiver),
          "batch, confirm and waitForReceiver belong to the connect channel that sends");
  for (const std::string& key : channel.keys) {
    require(flow::is_valid_key(key), flow::KEY_RULE);
  }
}

// A peer or message type: a number, or a name among the `entries` of the rules.
template <typename Entries>
std::uint32_t read_type(const Properties& properties, const std::string& key, Entries entries) {
  const std::string value = properties.text(key);
  if (value.empty()) {
    throw std::invalid_argument(fmt::format("the property {} is not set", key));
  }
  if (std::isalpha(static_cast<unsigned char>(value.front())) == 0) {
    const std::uint64_t type = properties.integer(key);
    if (type <= mx::proto::message_type::kLastReserved || type > std::numeric_limits<std::uint32_t>::max()) {
      throw std::invalid_argument(fmt::format("the property {} is {}; types go from 100 to 4294967295", key, type));
    }
    return static_cast<std::uint32_t>(type);
  }
  const std::string path = properties.find("rules").value_or("");
  if (path.empty()) {
    throw std::invalid_argument(fmt::format("the property {} is the name {:?}, which needs --rules FILE", key, value));
  }
  for (const auto& entry : entries(mx::proto::parse_rules(mx::proto::read_rules_bytes(path), path).rules)) {
    if (entry.name() == value) {
      return entry.type();
    }
  }
  throw std::invalid_argument(fmt::format("the property {} is {:?}, which {} does not define", key, value, path));
}

ChannelConfig read_channel(const Properties& properties, const std::string& name) {
  const auto key = [&](const char* field) { return fmt::format("{}{}.{}", CHANNEL_PREFIX, name, field); };
  const auto read = [&](const char* field, auto getter, auto& value) {
    if (properties.find(key(field))) {
      value = (properties.*getter)(key(field));
    }
  };
  ChannelConfig channel;
  channel.name = name;
  const std::string method = properties.text(key("method"));
  if (method != "bind" && method != "connect") {
    throw std::invalid_argument(fmt::format("channel {:?}: the method is bind or connect, not {:?}", name, method));
  }
  channel.bound = method == "bind";
  channel.type = read_type(properties, key("type"), [](const MultiplexerRules& rules) { return rules.type(); });
  channel.keys = properties.list(key("key"));
  read("rateLogging", &Properties::number, channel.rate_logging_seconds);
  read("timeout", &Properties::number, channel.timeout_seconds);
  read("capacity", &Properties::integer, channel.capacity);
  read("capacityBytes", &Properties::integer, channel.capacity_bytes);
  read("batch", &Properties::boolean, channel.batch);
  read("confirm", &Properties::boolean, channel.confirm);
  read("waitForReceiver", &Properties::boolean, channel.wait_for_receiver);
  check_channel(channel);
  return channel;
}

}  // namespace

Properties::Values parse_channel_flags(const std::vector<std::string>& channels) {
  Properties::Values values;
  std::set<std::string> names;
  for (const std::string& channel : channels) {
    Properties::Values fields;
    for (const std::string& item : split(channel, ',')) {
      const std::size_t equals = item.find('=');
      if (equals == std::string::npos) {
        throw std::invalid_argument(fmt::format("--channel-config: {:?} is not FIELD=VALUE", item));
      }
      const std::string field = item.substr(0, equals);
      const auto [entry, is_new] = fields.emplace(field, item.substr(equals + 1));
      if (!is_new && field != "key" && field != "address") {
        throw std::invalid_argument(fmt::format("--channel-config: {:?} is given twice in {:?}", field, channel));
      }
      if (!is_new) {
        entry->second += ';' + item.substr(equals + 1);
      }
    }
    add_channel(std::move(fields), names, values);
  }
  return values;
}

Properties::Values parse_config_file(const std::string& path, const std::string& id) {
  std::ifstream file(path, std::ios::binary);
  try {
    if (!file) {
      throw std::system_error(errno, std::generic_category());
    }
    return json_as_device(find_json_device(parse_json_file(file), id));
  } catch (const std::exception& error) {
    throw std::invalid_argument(fmt::format("{}: {}", path, error.what()));
  }
}

void load_configuration(Properties& properties) {
  properties.set_configured({});
  Properties::Values values = parse_channel_flags(properties.list("channel-config"));
  if (const std::string path = properties.find("mq-config").value_or(""); !path.empty()) {
    values.merge(parse_config_file(path, properties.text("id")));
  }
  properties.set_configured(std::move(values));
}

std::uint32_t read_peer_type(const Properties& properties, const std::string& key) {
  return read_type(properties, key, [](const MultiplexerRules& rules) { return rules.peer(); });
}

Addresses read_addresses(const Properties& properties, const std::string& key) {
  Addresses addresses;
  for (const std::string& item : properties.list(key)) {
    try {
      auto& address = addresses.emplace_back(parse_endpoint(item, DEFAULT_BROKER_PORT));
      address.first = address.first.empty() ? "127.0.0.1" : address.first;
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(fmt::format("the property {}: {}", key, error.what()));
    }
  }
  return addresses;
}

std::vector<ChannelConfig> read_channels(const Properties& properties) {
  std::set<std::string> names;
  for (const auto& entry : properties.all()) {
    if (!entry.first.starts_with(CHANNEL_PREFIX)) {
      continue;
    }
    const std::string path = entry.first.substr(CHANNEL_PREFIX.size());
    const std::size_t dot = path.find('.');
    const std::string field = dot == std::string::npos ? "" : path.substr(dot + 1);
    if (std::find(CHANNEL_FIELDS.begin(), CHANNEL_FIELDS.end(), field) == CHANNEL_FIELDS.end()) {
      throw std::invalid_argument(fmt::format("channel {:?}: there is no field {:?}; there are name, {}",
                                              path.substr(0, dot), field, fmt::join(CHANNEL_FIELDS, ", ")));
    }
    names.insert(path.substr(0, dot));
  }
  std::vector<ChannelConfig> channels;
  // Each message has to belong to one channel. The empty key stands for "all others"; no listed key is empty.
  std::map<std::pair<std::uint32_t, std::string>, std::string> takers;
  for (const std::string& name : names) {
    const ChannelConfig& channel = channels.emplace_back(read_channel(properties, name));
    if (!channel.bound) {
      continue;
    }
    for (const std::string& key : channel.keys.empty() ? std::vector<std::string>(1) : channel.keys) {
      const std::string& taker = takers.emplace(std::pair(channel.type, key), name).first->second;
      if (taker != name) {
        throw std::invalid_argument(fmt::format("the channels {:?} and {:?} both bind type {}{}", taker, name,
                                                channel.type, key.empty() ? "" : fmt::format(" with key {:?}", key)));
      }
    }
  }
  return channels;
}

}  // namespace multiplexer::device
