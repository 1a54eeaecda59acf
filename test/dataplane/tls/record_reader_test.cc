// Records that are authentic, but that OpenSSL as a client would never write.
#include "dataplane/transport/tls/record_reader.h"

#include <gtest/gtest.h>
#include <openssl/ssl.h>

namespace mx::dataplane::tls {
namespace {

using namespace std::string_literals;

class OddRecords : public ::testing::Test {
 protected:
  OddRecords() { start(); }

  void start() {
    const Secret secret{.size = 32};
    RecordKey opening;
    EXPECT_TRUE(opening.set(RecordKey::Use::kOpen, EVP_aes_128_gcm(), EVP_sha256(), secret));
    EXPECT_TRUE(sealing.set(RecordKey::Use::kSeal, EVP_aes_128_gcm(), EVP_sha256(), secret));
    reader.emplace(pool_).set_key(std::move(opening));
    data.clear();
  }

  // `inner` is the content, the type and any padding.
  RecordReader::Status give(const std::string& inner) {
    const std::size_t length = inner.size() + kTagBytes;
    std::string record = "\x17\x03\x03"s + static_cast<char>(length >> 8U) + static_cast<char>(length);
    record.resize(kRecordHeaderBytes + length);
    EXPECT_TRUE(sealing.begin(record.data()) && sealing.transform(inner, &record[kRecordHeaderBytes]) &&
                sealing.write_tag(&record[record.size() - kTagBytes]));
    std::string_view input = record;
    std::vector<char> room(RecordReader::kMaxCiphertextBytes);
    std::size_t filled = 0;
    const RecordReader::Status status = reader->read(input, room, filled, fault);
    data.append(room.data(), filled);
    return status;
  }

 private:
  BlockPool pool_;

 protected:
  RecordKey sealing;
  std::optional<RecordReader> reader;
  RecordReader::Fault fault;
  std::string data;
};

TEST_F(OddRecords, EmptyDataACancelAndAKeyUpdateInPiecesAreServed) {
  for (const std::string& inner : {"\x17"s, "\x01\x5a\x15"s, "\x18\x16"s, "\0\0\x01\x16\0\0"s, "\x01\x16"s}) {
    EXPECT_EQ(give(inner), RecordReader::Status::kWantsInput);
  }
  EXPECT_TRUE(reader->take_update_request());
  ASSERT_TRUE(sealing.update());
  give("after\x17");
  EXPECT_EQ(data, "after");
  EXPECT_EQ(give("\x01\0\x15"s), RecordReader::Status::kEnded);
}

TEST_F(OddRecords, WhatTheRfcForbidsFailsWithItsAlert) {
  const std::vector<std::pair<std::vector<std::string>, std::optional<int>>> cases{
      {{""}, SSL_AD_BAD_RECORD_MAC},
      {{"\0\0\0"s}, SSL_AD_UNEXPECTED_MESSAGE},                        // no type
      {{"\x01\x14"}, SSL_AD_UNEXPECTED_MESSAGE},                       // change_cipher_spec
      {{"\x16"}, SSL_AD_UNEXPECTED_MESSAGE},                           // an empty handshake record
      {{"\x01\0\0\x01\0\x16"s}, SSL_AD_UNEXPECTED_MESSAGE},            // a ClientHello
      {{"\x18\0\0\x01\0\x18\x16"s}, SSL_AD_UNEXPECTED_MESSAGE},        // more under the old key
      {{"\x18\0\x16"s, "in between\x17"}, SSL_AD_UNEXPECTED_MESSAGE},  // data inside a key update
      {{"\x18\0\0\x01\x02\x16"s}, SSL_AD_ILLEGAL_PARAMETER},
      {{"\x02\x15"}, SSL_AD_DECODE_ERROR},
      {{std::string(kRecordBytes + 1, 'x') + "\x17"}, SSL_AD_RECORD_OVERFLOW},
      {{"\x02\x50\x15"}, std::nullopt},  // a fatal alert gets no answer
  };
  for (const auto& [records, alert] : cases) {
    SCOPED_TRACE(::testing::PrintToString(records.back().substr(0, 12)));
    start();
    RecordReader::Status status{};
    for (const std::string& inner : records) status = give(inner);
    EXPECT_EQ(status, RecordReader::Status::kFailed);
    EXPECT_EQ(fault.alert, alert);
    EXPECT_EQ(data, "");
  }
}

}  // namespace
}  // namespace mx::dataplane::tls
