# Redis with the module and the tool. Untested: the project's tests run no container engine.
#
#   docker build -t cacheguard .
#   docker run -p 127.0.0.1:6379:6379 cacheguard

FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN make install PREFIX=/usr DESTDIR=/installed

FROM redis:8
COPY --from=build /installed/usr /usr
CMD ["redis-server", "--loadmodule", "/usr/lib/redis/modules/libcacheguard.so"]
