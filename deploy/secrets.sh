#!/usr/bin/env bash
# Makes the files that compose.yaml needs in secrets/, and keeps those that are there.
set -euo pipefail
cd "$(dirname "$0")"
# Compose mounts each file with its own mode, and the containers' users must read it. The folder keeps others out.
install -d -m 700 secrets
cd secrets
umask 022

for name in postgres-password database-password; do
    [ -s $name ] || openssl rand -hex 32 >$name
done
if [ ! -e tls.key ] && [ ! -e tls.crt ]; then
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj /CN=localhost \
        -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -keyout tls.key -out tls.crt
fi
chmod 644 postgres-password database-password tls.key tls.crt
