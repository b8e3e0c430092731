// How `distill eval` calls modules: a JSON request on each line in, a reply on each line out.
// {episode, url, source, name} loads a new copy of a module, and {episode, obs} calls it.
import { createRequire, registerHooks } from "node:module";
import { createInterface } from "node:readline";

const writeReply = process.stdout.write.bind(process.stdout);
process.stdout.write = process.stderr.write.bind(process.stderr); // stdout is for the replies
process.on("SIGINT", () => {}); // the parent closes stdin when it is done

const episodes = new Map();
const requireCache = createRequire(import.meta.url).cache;
const builtinGlobals = new Set(Object.keys(globalThis));
const isHelper = (path) => !path.includes("node_modules");
let script;

// A query that names the episode makes Node evaluate the script and its helper modules again.
registerHooks({
  resolve(specifier, context, nextResolve) {
    if (specifier === script?.url) return { url: specifier, shortCircuit: true };
    const resolved = nextResolve(specifier, context);
    const query = context.parentURL?.match(/\?episode=\d+$/)?.[0];
    if (!query || !resolved.url.startsWith("file:") || !isHelper(resolved.url)) return resolved;
    return { ...resolved, url: resolved.url.split("?")[0] + query };
  },
  load(url, context, nextLoad) {
    if (url !== script?.url) return nextLoad(url, context);
    return { format: "module", source: script.source, shortCircuit: true };
  },
});

// Removes an object's matching properties and returns them.
function takeProperties(object, predicate) {
  const keys = Object.keys(object).filter(predicate);
  const taken = Object.fromEntries(keys.map((key) => [key, object[key]]));
  for (const key of keys) delete object[key];
  return taken;
}

// Python writes NaN and Infinity, which JSON lacks. It never sends null.
function parseRequest(line) {
  const replacements = { NaN: "null", Infinity: "1e999" };
  const json = line.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|NaN|Infinity/g, (text) => replacements[text] ?? text);
  return json === line ? JSON.parse(line) : JSON.parse(json, (_, value) => value ?? NaN);
}

async function handleRequest(request, episode) {
  if ("obs" in request) {
    const action = episode.policy(request.obs);
    return { action: ArrayBuffer.isView(action) ? Array.from(action) : action };
  }
  script = { url: `${request.url}?episode=${request.episode}`, source: request.source };
  episode.policy = (await import(script.url))[request.name];
  if (typeof episode.policy === "function") return {};
  throw new Error(`it exports no function ${request.name}(obs)`);
}

for await (const line of createInterface({ input: process.stdin })) {
  const request = parseRequest(line);
  const episode = episodes.get(request.episode) ?? {};
  episodes.set(request.episode, episode);
  // An episode also has its own global variables and CommonJS modules.
  Object.assign(globalThis, episode.globals);
  Object.assign(requireCache, episode.modules);
  const reply = await handleRequest(request, episode).catch((error) => {
    const location = String(error?.stack).match(/([^/\s]+)\?episode=\d+:(\d+)/);
    return { error: `${error}${location ? ` (${location[1]}, line ${location[2]})` : ""}` };
  });
  episode.globals = takeProperties(globalThis, (key) => !builtinGlobals.has(key));
  episode.modules = takeProperties(requireCache, isHelper);
  writeReply(`${JSON.stringify(reply)}\n`);
}
process.exit();
