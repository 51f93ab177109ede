#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "chance.h"
#include "link/endpoint.h"
#include "link_support/memory_network.h"
#include "process.h"
#include "receive/receiver.h"
#include "story.h"

namespace penstock::simulation {

/// A receiving daemon.
class ReceivingNode {
 public:
  ReceivingNode(std::string name, const Story& story, Chance& chance, testing::MemoryNetwork& network,
                receive::Options options)
      : name_(std::move(name)),
        story_(story),
        chance_(chance),
        network_(network),
        options_(std::move(options)) {}
  ~ReceivingNode() { destroy(); }

  void start();
  /// As by kill -9: its tasks never run, and it tidies nothing in the export, which now lies at `root`.
  void kill(const std::string& root);
  /// Starts anew as if `temporary_lifetime` had passed. Files are stamped by the real clock.
  void restart_much_later();

  const std::string& name() const { return name_; }
  uint16_t port() const { return options_.listen.port; }
  /// Null while it is down.
  Process* process() { return process_.get(); }
  const receive::Receiver& receiver() const { return *receiver_; }

 private:
  void destroy();

  const std::string name_;
  const Story& story_;
  Chance& chance_;
  testing::MemoryNetwork& network_;
  receive::Options options_;
  std::unique_ptr<Process> process_;
  std::unique_ptr<link::Endpoint> endpoint_;
  std::unique_ptr<receive::Receiver> receiver_;
};

}  // namespace penstock::simulation
