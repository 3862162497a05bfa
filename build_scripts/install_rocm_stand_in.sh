#!/usr/bin/env bash
# The name under which install_rocm_fallback.sh was released.
exec bash "$(dirname "$0")/install_rocm_fallback.sh" "$@"
