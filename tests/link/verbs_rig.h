#pragma once

#include "fake_verbs.h"
#include "rig.h"

namespace penstock::testing {

using Behaviour = FakeFabric::Behaviour;

inline link::Settings choosing(link::TransportChoice transport) {
  link::Settings settings = test_settings();
  settings.transport = transport;
  return settings;
}

class StrictVerbs : public Rig {
 protected:
  StrictVerbs() : Rig(Wire::fake_verbs) {}
};

}  // namespace penstock::testing
