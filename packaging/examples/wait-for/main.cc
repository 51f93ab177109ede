// wait-for PATH: waits until PATH is delivered, and prints the receipts.

#include <penstock/client.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  try {
    const penstock::client::Client daemon;
    const penstock::client::WaitResult result = daemon.wait({argv[1]});
    for (const penstock::client::File& file : result.failures)
      std::cerr << file.path << ": " << file.cause << '\n';
    if (!result.delivered()) return 1;
    daemon.list(argv[1], penstock::client::State::delivered, [](const penstock::client::File& file) {
      std::cout << file.digest << "  " << file.path << '\n';
    });
    return 0;
  } catch (const penstock::client::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
