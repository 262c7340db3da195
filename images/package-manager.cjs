#!/usr/bin/env node
// Starts pnpm, pnpx, yarn or yarnpkg, by the name that it was called with.
//
// Corepack runs the version that the project's `packageManager` asks for. Its own launchers download
// one even for a project that asks for none, and fail with no network, so here the image's copy steps in.
const { spawnSync } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");

const command = path.basename(process.argv[1]);
const manager = command.startsWith("yarn") ? "yarn" : "pnpm";
const modules = `${__dirname}/node_modules`;
const corepack = `${modules}/corepack/dist/corepack.js`;
const own = require(`${modules}/${manager}/package.json`);

function wantedIn(folder) {
  try {
    const { packageManager } = JSON.parse(fs.readFileSync(`${folder}/package.json`, "utf8"));
    if (packageManager) return String(packageManager).split("+")[0];
  } catch {
    // The package manager itself reports a manifest that it cannot read.
  }
  return folder === "/" ? "" : wantedIn(path.dirname(folder));
}

function corepackHas(wanted) {
  // A script that calls the package manager again neither retries nor repeats the line.
  if (process.env.ACP_SANDBOX_UNFETCHED === wanted) return false;
  const env = { NODE_USE_ENV_PROXY: "1", ...process.env };
  const { status } = spawnSync(process.execPath, [corepack, "install"], { env, stdio: "ignore" });
  if (status === 0) return true;
  process.env.ACP_SANDBOX_UNFETCHED = wanted;
  console.error(
    `Using ${manager} ${own.version}, since \`corepack install\` could not fetch ${JSON.stringify(wanted)}.` +
      " To get that one, allow the registry's host with --allow.",
  );
  return false;
}

const wanted = wantedIn(process.cwd());
if (wanted.startsWith(`${manager}@`) && wanted !== `${manager}@${own.version}` && corepackHas(wanted)) {
  process.argv.splice(1, 1, corepack, command);
} else {
  // Otherwise pnpm would try the same download.
  if (manager === "pnpm") process.env.COREPACK_ROOT = `${modules}/corepack`;
  process.argv[1] = path.join(modules, manager, own.bin[command]);
}
require("node:module").runMain();
