find_package(OpenSSL 3 REQUIRED)

penstock_layer(link
  SOURCES address.cc dialer.cc endpoint.cc frame.cc handshake.cc key.cc listener.cc session.cc tls.cc
          rdma/carrier.cc tcp/carrier.cc tcp/channel.cc
  USES penstock_base
  PRIVATE OpenSSL::SSL)
