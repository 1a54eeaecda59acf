// Below TCP: checksums, Ethernet, ARP, IPv4 and ICMP.
#include <random>

#include "dataplane/tcp/checksum.h"
#include "test/dataplane/tcp/script.h"

namespace mx::tcp::testing {
namespace {

std::string from_hex(std::string hex) {
  std::erase(hex, ' ');
  std::string bytes;
  for (std::size_t at = 0; at < hex.size(); at += 2)
    bytes += static_cast<char>(std::stoi(hex.substr(at, 2), nullptr, 16));
  return bytes;
}

void set16(std::string& bytes, std::size_t at, std::size_t value) {
  bytes[at] = static_cast<char>(value >> 8);
  bytes[at + 1] = static_cast<char>(value);
}

// The definition, a byte at a time.
std::uint16_t plain_checksum(std::string_view bytes) {
  std::uint64_t sum = 0;
  for (std::size_t at = 0; at < bytes.size(); ++at) sum += static_cast<std::uint8_t>(bytes[at]) << (at % 2 ? 0 : 8);
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  return static_cast<std::uint16_t>(~sum);
}

void fix_ip_checksum(std::string& frame) {
  set16(frame, 24, 0);
  set16(frame, 24, plain_checksum(frame.substr(14, (frame[14] & 0xf) * std::size_t{4})));
}

std::string icmp_frame(std::string message) {
  set16(message, 2, plain_checksum(message));
  std::string frame =
      from_hex("020000000002 020000000001 0800 4500 0000 0000 0000 4001 0000 0a000001 0a000002") + message;
  set16(frame, 16, frame.size() - 14);
  fix_ip_checksum(frame);
  return frame;
}

class Network : public Script {
 protected:
  std::string arp_request(Ipv4Address target) {
    CapturingLink wire;
    PacketWriter(peer, wire).send_arp_request(target);
    return wire.frames.at(0);
  }

  std::string too_big(Position position, std::uint16_t mtu) {
    std::string message =
        from_hex("0304 0000 0000 0000 4500 05dc 0000 4000 4006 0000 0a000002 0a000001 07bc 9c40 00000000");
    set16(message, 6, mtu);
    set16(message, 32, to_sequence(position, our_initial) >> 16);
    set16(message, 34, to_sequence(position, our_initial));
    return icmp_frame(message);
  }

  std::vector<std::string> others() { return std::exchange(other_frames, {}); }
};

TEST(ChecksumTest, AgreesWithTheDefinitionForAnyPieces) {
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    std::string bytes(round == 0 ? 65535 : random() % 3000, '\xff');
    for (char& byte : bytes) byte = round % 5 == 0 ? byte : static_cast<char>(random());
    Checksum checksum;
    Checksum copying;
    std::string copy(bytes.size() + 1, '.');
    for (std::string_view rest = bytes; !rest.empty();) {
      const std::string_view piece = rest.substr(0, random() % (bytes.size() + 1));
      checksum.add(piece);
      Checksum own;
      own.add_copying(piece, &copy[bytes.size() - rest.size()]);
      copying.add(own);
      rest.remove_prefix(piece.size());
    }
    ASSERT_EQ(checksum.complement(), plain_checksum(bytes)) << round;
    ASSERT_EQ(copying.complement(), checksum.complement()) << round;
    ASSERT_TRUE(copy == bytes + '.') << round;
  }
}

TEST_F(Network, AnnouncesItselfTwice) {
  const std::vector announcement{
      from_hex("ffffffffffff 020000000002 0806 0001 0800 0604 0001 020000000002 0a000002 000000000000 0a000002")};
  turn();
  EXPECT_EQ(others(), announcement);
  wait(1min);
  EXPECT_EQ(others(), announcement);
}

TEST_F(Network, AnswersArpForItsAddressOnly) {
  turn();
  others();
  in_frame(arp_request(kOurAddress + 1));
  EXPECT_EQ(stack().neighbors(), 0U);
  in_frame(arp_request(kOurAddress));
  EXPECT_EQ(others(), std::vector{from_hex("020000000001 020000000002 0806 0001 0800 0604 0002 020000000002 0a000002 "
                                           "020000000001 0a000001")});
}

TEST_F(Network, AStackThatDoesNotSpeakForTheAddressOnlyLearns) {
  config.speaks_for_address = false;
  in_frame(arp_request(kOurAddress));
  in_frame(icmp_frame(from_hex("0800 0000 0001 0001")));
  EXPECT_TRUE(others().empty());
  EXPECT_EQ(stack().neighbors(), 1U);
}

TEST_F(Network, AConnectionFollowsAHostToItsNewMacAddress) {
  accept();
  peer.mac = {2, 0, 0, 0, 0, 9};
  in_frame(arp_request(kPeerAddress));
  EXPECT_EQ(write(10), "P. 1:11 ack 1");
}

TEST_F(Network, AFarHostIsReachedThroughTheGateway) {
  config.gateway = kPeerAddress;
  config.speaks_for_address = false;
  stack().connect({0xc0000201, 80}, now);
  turn();
  EXPECT_EQ(others().at(0).substr(38), from_hex("0a000001"));
  in_frame(arp_request(kOurAddress));
  const std::string syn = others().at(0);
  EXPECT_EQ(syn.substr(0, 6), from_hex("020000000001"));
  EXPECT_EQ(syn.substr(30, 4), from_hex("c0000201"));
}

TEST_F(Network, TheArpTableIsBoundedAndConflictsAreCounted) {
  config.max_neighbors = 10;
  for (peer.address = kOurAddress; peer.address < kOurAddress + 100; ++peer.address) in_frame(arp_request(kOurAddress));
  EXPECT_EQ(stack().neighbors(), 10U);
  EXPECT_EQ(counters[Counter::kAddressConflicts], 1U);
}

TEST_F(Network, AnswersPing) {
  turn();
  others();
  in_frame(icmp_frame(from_hex("0800 0000 1234 0001") + "odd"));
  const std::string reply = others().at(0);
  EXPECT_EQ(reply.substr(0, 24), from_hex("020000000001 020000000002 0800 4500 001f 0000 4000 4001"));
  EXPECT_EQ(plain_checksum(reply.substr(14, 20)), 0);
  EXPECT_EQ(plain_checksum(reply.substr(34)), 0);
  EXPECT_EQ(reply.substr(34, 2) + reply.substr(38), from_hex("0000 1234 0001") + "odd");
}

TEST_F(Network, ASmallerPathMtuResendsAtOnceAndExpires) {
  config.keepalive_idle = 1h;
  accept();
  write(1500);
  EXPECT_EQ(in_frame(too_big(5000, 840)), "");
  EXPECT_EQ(in_frame(too_big(1, 840)), ". 1:801 ack 1 | . 801:1001 ack 1");
  EXPECT_EQ(in_frame(too_big(1, 1400)), "");
  in({.ack = 1501});
  EXPECT_EQ(write(1000), ". 1501:2301 ack 1 | P. 2301:2501 ack 1");
  EXPECT_EQ(in_frame(too_big(1501, 68)), ". 1501:2037 ack 1 | . 2037:2301 ack 1");
  in({.ack = 2501});
  wait(10min);
  EXPECT_EQ(write(1000), "P. 2501:3501 ack 1");
}

TEST_F(Network, PaddingAndIpOptionsAreSkipped) {
  accept();
  in_frame(frame_of({.bytes = 1}) + std::string(5, '\0'));
  std::string frame = frame_of({.at = 2, .bytes = 1}).insert(34, from_hex("01010100"));
  frame[14] = 0x46;
  set16(frame, 16, frame.size() - 14);
  fix_ip_checksum(frame);
  in_frame(frame);
  EXPECT_EQ(received, stream_bytes(1, 2));
}

TEST_F(Network, EveryTruncationAndEveryFlippedBitIsDropped) {
  accept();
  const std::string good = frame_of({.bytes = 20, .timestamps = Timestamps{}});
  for (std::size_t at = 0; at < good.size(); ++at) {
    EXPECT_EQ(in_frame(good.substr(0, at)), "");
    const bool in_source_mac = at >= 6 && at < 12;
    for (int bit = 0; bit < 8 && !in_source_mac; ++bit) {
      std::string bad = good;
      bad[at] = static_cast<char>(bad[at] ^ (1 << bit));
      EXPECT_EQ(in_frame(bad), "");
    }
  }
  EXPECT_EQ(received, "");
  in_frame(good);
  EXPECT_EQ(received.size(), 20U);
}

TEST_F(Network, FragmentsBadOptionsAndImpossibleSourcesAreCounted) {
  std::string fragment = frame_of({.flags = kSyn});
  set16(fragment, 20, 0x2000);
  fix_ip_checksum(fragment);
  in_frame(fragment);
  EXPECT_EQ(counters[Counter::kDroppedFragment], 1U);

  for (const int length : {0, 1, 5}) {
    std::string frame = frame_of({.flags = kSyn, .syn = {.mss = 1000}});
    frame[55] = static_cast<char>(length);
    stack().receive(frame, now, true);
  }
  EXPECT_EQ(counters[Counter::kDroppedMalformed], 3U);

  for (const Ipv4Address source : {0U, 0x7f000001U, 0xe0000001U, 0xffffffffU, 0x0a0000ffU, kOurAddress}) {
    peer.address = source;
    in({.flags = kSyn});
  }
  EXPECT_EQ(counters[Counter::kDroppedNotForUs], 6U);
  EXPECT_EQ(stack().connections(), 0U);
}

TEST_F(Network, AFlowHasOneOwnerAndArpAndIcmpGoToAll) {
  EXPECT_EQ(owner_of(frame_of({.flags = kSyn})).flow.value().hash(),
            owner_of(frame_of({.bytes = 9})).flow.value().hash());
  EXPECT_TRUE(owner_of(arp_request(kOurAddress)).everyone);
  EXPECT_TRUE(owner_of(too_big(1, 1000)).everyone);
  int upper_half = 0;
  for (peer_port = 40000; peer_port < 40200; peer_port += 2) {
    upper_half += static_cast<int>(owner_of(frame_of({})).flow.value().hash() >> 31);
  }
  EXPECT_NEAR(upper_half, 50, 10);
}

}  // namespace
}  // namespace mx::tcp::testing
