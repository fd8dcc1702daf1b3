#!/usr/bin/env bash
# Copies the layout library, at the version in package.json, into the page. Run `npm ci` first.
set -euo pipefail
cd "$(dirname "$0")"

from=node_modules/@dagrejs/dagre
to=${1:-page/vendor}
grep -v '^//# sourceMappingURL=' "$from/dist/dagre.esm.js" >"$to/dagre.esm.js"
cp "$from/LICENSE" "$to/dagre.esm.js.LEGAL.txt"
echo 'export * from "@dagrejs/dagre";' >"$to/dagre.esm.d.ts"
