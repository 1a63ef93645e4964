FROM debian:trixie-slim
RUN apt-get update && apt-get install -y --no-install-recommends tigervnc-standalone-server xinit xterm jwm fonts-dejavu-core
