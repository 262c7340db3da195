FROM acp-sandbox-test:base
USER root
# Debian's Java packages fail to install without this folder.
RUN mkdir -p /usr/share/man/man1 \
 && apt-get update \
 && apt-get install -y --no-install-recommends nodejs default-jdk-headless \
 && rm -rf /var/lib/apt/lists/*
