// V8's compiled code for an agent or npm, kept in the image, so that a start need not parse a bundle of many megabytes.
//
//   node compile-cache.cjs SCRIPT              fills the cache, and runs none of the agent's code
//   node --require compile-cache.cjs SCRIPT    uses it
const fs = require("node:fs");
const { enableCompileCache } = require("node:module");
const { tmpdir } = require("node:os");
const { pathToFileURL } = require("node:url");

const cache = `${__dirname}/compiled`;

function fill(script) {
  enableCompileCache(cache);
  // A whole graph of imports is compiled before any of it runs, and the first to run leaves.
  const imports = ["data:text/javascript,process.exit()", pathToFileURL(script).href];
  const source = imports.map((url) => `import ${JSON.stringify(url)};`).join("");
  return import(`data:text/javascript,${encodeURIComponent(source)}`);
}

function use() {
  // Node looks in a folder whose name ends in the user's id, and the cache was made by root.
  const [made] = fs.readdirSync(cache);
  const ours = fs.mkdtempSync(`${tmpdir()}/.compiled-`);
  fs.symlinkSync(`${cache}/${made}`, `${ours}/${made.replace(/\d+$/, process.getuid())}`);
  enableCompileCache(ours);
}

if (require.main === module) {
  fill(process.argv[2]);
} else {
  try {
    use();
  } catch {
    // The program only starts more slowly.
  }
}
