# Redis with the module and the tool. Untested: the project's tests run no container engine.
#
#   docker build -t cacheguard .
#   docker run -p 127.0.0.1:6379:6379 cacheguard

FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN make install DESTDIR=/installed

# Its entry point loads every module in /usr/local/lib/redis/modules, whatever arguments the server is given.
FROM redis:8
COPY --from=build /installed/usr /usr
