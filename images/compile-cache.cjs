// V8's compiled code for an agent or npm, kept in the image, so that a start need not parse a bundle of many megabytes.
//
//   node compile-cache.cjs SCRIPT              fills the cache, and runs none of the agent's code
//   node --require compile-cache.cjs SCRIPT    uses it
const fs = require("node:fs");
const { enableCompileCache } = require("node:module");
const { tmpdir } = require("node:os");
const { pathToFileURL } = require("node:url");

const cache = `${__dirname}/compiled`;

// The script, and the files beside it that it may load, however late. A bundler writes their names out.
function reachable(script) {
  const found = new Set([pathToFileURL(fs.realpathSync(script)).href]);
  for (const url of found) {
    const text = fs.readFileSync(new URL(url), "latin1");
    for (const [, name] of text.matchAll(/(?:import\(|from |import )["'](\.\/[\w.-]+\.m?js)["']/g)) {
      if (fs.existsSync(new URL(name, url))) found.add(new URL(name, url).href);
    }
  }
  return found;
}

async function fill(script) {
  enableCompileCache(cache);
  for (const url of reachable(script)) {
    // A whole graph of imports is compiled before any of it runs, and the first to run throws.
    const source = `import "data:text/javascript,throw 0"; import ${JSON.stringify(url)};`;
    await import(`data:text/javascript,${encodeURIComponent(source)}`).catch(() => {});
  }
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
