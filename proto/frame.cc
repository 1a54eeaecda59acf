#include "proto/frame.h"

namespace mx::proto {

std::string make_frame(std::string_view body, Dialect dialect) {
  std::string frame;
  frame.reserve(kHeaderBytes + body.size());
  frame.append(kHeaderBytes, '\0').append(body);
  seal_frame(frame.data(), body.size(), dialect);
  return frame;
}

}  // namespace mx::proto
