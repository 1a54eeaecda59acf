// Reads channels from flags and files into properties, and from properties into checked values. The device's thread.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "multiplexer/device/properties.h"

namespace multiplexer::device {

struct ChannelConfig {
  std::string name;
  bool bound = false;  // method=bind receives, method=connect sends
  std::uint32_t type = 0;
  std::vector<std::string> keys;
  double rate_logging_seconds = 1;
  double timeout_seconds = -1;
  std::size_t capacity = 1024;
  std::size_t capacity_bytes = std::size_t{16} << 20U;
  bool batch = false;
  bool confirm = false;
  bool wait_for_receiver = false;
};

using Addresses = std::vector<std::pair<std::string, std::uint16_t>>;

// All of these throw std::invalid_argument that names the cause.

// "name=out,method=connect,type=300;name=in,..." as chans.NAME.FIELD values. `key` and `address` may repeat.
Properties::Values parse_channel_flags(const std::vector<std::string>& channels);

// The properties and channels that the JSON file at `path` gives the device `id`.
Properties::Values parse_config_file(const std::string& path, const std::string& id);

// Fills the configured layer from the properties mq-config and, over it, channel-config.
void load_configuration(Properties& properties);

// The number in the property `key`, or that of the peer type it names in the file of the property `rules`.
std::uint32_t read_peer_type(const Properties& properties, const std::string& key);

// The HOST:PORT items of a property; the port may be left out.
Addresses read_addresses(const Properties& properties, const std::string& key);

// Every channel that has a chans.NAME.FIELD property, by name.
std::vector<ChannelConfig> read_channels(const Properties& properties);

}  // namespace multiplexer::device
