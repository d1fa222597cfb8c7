// A request as a line for a POSIX shell. The key appears only as a variable.

const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** curl gives `;`, `,` and `"` in a file's name a meaning of its own, and reads `-` as standard input. */
function fileName(path) {
  if (path === "-") return "./-";
  return /[;,"]|^\s|\s$/.test(path) ? `"${path.replace(/["\\]/g, "\\$&")}"` : path;
}

/** A browser keeps a file's folder to itself. Two files of one name get stand-ins for theirs, or curl would send one twice. */
function pathsOf(files) {
  const paths = files.map((file) => file.path ?? file.name);
  return paths.length === 2 && paths[0] === paths[1] ? [`FIRST_FOLDER/${paths[0]}`, `SECOND_FOLDER/${paths[1]}`] : paths;
}

export function curlLine({ method, url, files = {}, fields = {}, json }, keyed) {
  const words = ["curl"];
  if (method !== "GET" && method !== "POST") words.push("-X", method);
  if (keyed) words.push("-H", '"Authorization: Bearer $VIRTFACE_API_KEY"');
  const sent = Object.entries(files).flatMap(([field, some]) => [some].flat().map((file) => ({ field, file })));
  pathsOf(sent.map(({ file }) => file)).forEach((path, n) => words.push("-F", quoted(`${sent[n].field}=@${fileName(path)}`)));
  for (const [field, text] of Object.entries(fields)) words.push("--form-string", quoted(`${field}=${text}`));
  if (json) words.push("-H", quoted("Content-Type: application/json"), "-d", quoted(JSON.stringify(json)));
  return [...words, quoted(url.href)].join(" ");
}
