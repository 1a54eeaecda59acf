-- Wireshark's dissector for the Multiplexer protocol. Checksums are shown, and not verified.
local protocol = Proto("mx", "Multiplexer protocol")

local HEADER_BYTES = 8
local MOST_BODY_BYTES = 128 * 1024 * 1024
local DEFAULT_PORT = 1980
local VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5

local type_names = {
  [1] = "PING", [2] = "CONNECTION_WELCOME", [3] = "BACKEND_FOR_PACKET_SEARCH", [4] = "HEARTBIT", [5] = "DELIVERY_ERROR",
  [6] = "RECORDING_CONTROL", [7] = "RECORDING_STATUS", [8] = "RECORDING_RECORD", [9] = "RULES_CONTROL",
  [10] = "RULES_STATUS", [11] = "PEER_CONTROL", [12] = "PEER_STATUS", [13] = "CONFIRMATION",
  [90] = "MULTIPLEXER_LEAVING", [91] = "LEAVING_DONE", [92] = "LOSS_NOTICE", [93] = "DEVICE_REQUEST",
  [94] = "DEVICE_STATUS", [95] = "FLOW_CONTROL", [96] = "MARKER", [97] = "MARKER_STATUS", [98] = "RECIPIENTS",
  [112] = "PICKLE_RESPONSE", [113] = "REQUEST_RECEIVED", [114] = "BACKEND_ERROR", [115] = "LOGS_STREAM",
}

local all_fields = {}

local function declare(kind, name)
  local field = ProtoField[kind]("mx." .. name, name:match("[^.]*$"))
  table.insert(all_fields, field)
  local is_number = kind ~= "string" and kind ~= "bytes"
  return { field = field, is_number = is_number, is_wide = kind == "uint64" }
end

local length, checksum = declare("uint32", "length"), declare("uint32", "checksum")
local TYPE, PAYLOAD, KEY, BATCH = 4, 5, 9, 10
local envelope = {
  [1] = declare("uint64", "id"),
  [2] = declare("uint64", "sender"),
  [3] = declare("uint64", "to"),
  [TYPE] = declare("uint32", "type"),
  [PAYLOAD] = declare("bytes", "payload"),
  [6] = declare("uint32", "timestamp"),
  [7] = declare("uint64", "references"),
  [8] = declare("string", "workflow"),
  [KEY] = declare("string", "key"),
  [BATCH] = declare("bytes", "batch"),
  [11] = declare("bytes", "confirm"),
  [20] = declare("bytes", "override_rrules"),
  [21] = declare("bool", "report_delivery_error"),
  [1000] = declare("uint32", "epoch"),
  [1001] = declare("bytes", "stamp"),
}
local payloads = {
  [2] = {
    [1] = declare("uint32", "welcome.peer_type"),
    [2] = declare("uint64", "welcome.id"),
    [1010] = declare("string", "welcome.name"),
    [1011] = declare("string", "welcome.host"),
    [1012] = declare("uint32", "welcome.pid"),
    [1013] = declare("string", "welcome.sdk_version"),
  },
  [3] = { [1] = declare("uint32", "search.packet_type") },
  [5] = {
    [1] = declare("uint64", "error.packet_id"),
    [2] = declare("uint32", "error.failed_type"),
    [3] = declare("uint64", "error.failed_to"),
    [4] = declare("bool", "error.is_known_type"),
  },
  [92] = { [2] = declare("uint64", "loss.dropped"), [5] = declare("uint32", "loss.type") },
  [95] = { [1] = declare("bool", "flow.paused") },
}
protocol.fields = all_fields

local bad_frame = ProtoExpert.new("mx.bad_frame", "Bad frame", expert.group.MALFORMED, expert.severity.ERROR)
protocol.experts = { bad_frame }

-- Returns the value and the next offset. Like every read here, it raises an error beyond the end of `range`.
local function read_varint(range, offset)
  local value = UInt64(0)
  for index = 0, 9 do
    local byte = range(offset + index, 1):uint()
    value = value:bor(UInt64(byte % 128):lshift(7 * index))
    if byte < 128 then return value, offset + index + 1 end
  end
  error("a number of over ten bytes")
end

-- A protobuf message's fields, each as {number, range, value}. Those of bytes have no value; empty ones are left out.
local function split(range)
  local fields, offset = {}, 0
  while offset < range:len() do
    local tag, start = read_varint(range, offset)
    local wire_type, value = tag:lower() % 8, nil
    if wire_type == VARINT then
      value, offset = read_varint(range, start)
    elseif wire_type == BYTES then
      local size
      size, start = read_varint(range, start)
      offset = start + size:tonumber()
    else
      assert(wire_type == FIXED32 or wire_type == FIXED64, "an unknown wire type")
      offset = start + (wire_type == FIXED32 and 4 or 8)
      value = range(start, offset - start):le_uint64()
    end
    assert(offset <= range:len(), "a field beyond the end")
    if offset > start then
      local number = math.floor(tag:lower() / 8)
      table.insert(fields, { number = number, range = range(start, offset - start), value = value })
    end
  end
  return fields
end

-- Returns the last field of each known number, with its item in the tree.
local function show(range, layout, tree)
  local shown = {}
  for _, field in ipairs(split(range)) do
    local known = layout[field.number]
    if known and known.is_number == (field.value ~= nil) then
      if known.is_number then
        field.item = tree:add(known.field, field.range, known.is_wide and field.value or field.value:lower())
      else
        field.item = tree:add(known.field, field.range)
      end
      shown[field.number] = field
    end
  end
  return shown
end

-- Returns a few words for the packet list.
local function show_message(range, tree, is_record)
  local shown = show(range, envelope, tree)
  if not shown[TYPE] and is_record then return "" end
  local number = assert(shown[TYPE], "no type").value:lower()
  local summary = type_names[number] or ("type %.0f"):format(number)
  if type_names[number] then shown[TYPE].item:append_text(" (" .. summary .. ")") end
  if payloads[number] and shown[PAYLOAD] then show(shown[PAYLOAD].range, payloads[number], shown[PAYLOAD].item) end
  if shown[KEY] then summary = summary .. " key=" .. shown[KEY].range:raw():gsub("[^!-~]", "?") end
  if shown[BATCH] and not is_record then
    local records = split(shown[BATCH].range)
    for index, record in ipairs(records) do
      show_message(record.range, shown[BATCH].item:add(record.range, "record " .. index), true)
    end
    summary = summary .. " (" .. #records .. " records)"
  end
  return summary
end

local function declared_body_bytes(buffer, offset)
  local bytes = buffer(offset, 4):le_uint()
  return bytes > 0 and bytes <= MOST_BODY_BYTES and bytes or nil
end

local function frame_bytes(buffer, _, offset)
  local body_bytes = declared_body_bytes(buffer, offset)
  return body_bytes and HEADER_BYTES + body_bytes or buffer:len() - offset
end

local function dissect_frame(buffer, packet, root)
  local tree = root:add(protocol, buffer())
  tree:add_le(length.field, buffer(0, 4))
  tree:add_le(checksum.field, buffer(4, 4))
  local is_good, summary = pcall(function()
    assert(declared_body_bytes(buffer, 0))
    return show_message(buffer(HEADER_BYTES), tree)
  end)
  if not is_good then
    summary = "bad frame"
    tree:add_proto_expert_info(bad_frame)
  end
  tree:append_text(", " .. summary)
  packet.cols.protocol = "MX"
  packet.cols.info:append(" [" .. summary .. "]")
  return buffer:len()
end

function protocol.dissector(buffer, _, root)
  dissect_tcp_pdus(buffer, root, HEADER_BYTES, frame_bytes, dissect_frame)
  return buffer:len()
end

DissectorTable.get("tcp.port"):add(DEFAULT_PORT, protocol)
