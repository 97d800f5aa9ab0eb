#!/usr/bin/env bash
# Rebuilds three.min.js and LICENSE, beside this script, from pinned versions. Needs Node.js.
# Run it after changing a version here or the list in exports.js.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

npm install --prefix . --silent --no-audit --no-fund three@0.188.0 esbuild@0.28.2
cp "$here/exports.js" .
node_modules/.bin/esbuild exports.js --bundle --minify --format=esm --legal-comments=none \
  --banner:js="/*! three.js, MIT licence: see LICENSE. Built by rebuild.sh; do not edit. */" \
  --outfile="$here/three.min.js"
cp node_modules/three/LICENSE "$here/LICENSE"
