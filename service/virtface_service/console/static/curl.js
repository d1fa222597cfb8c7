// A request as a line for a POSIX shell. The key appears only as a variable.

const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** curl gives `;`, `,` and `"` in a file's name a meaning of its own, and reads `-` as standard input. */
function fileName(file) {
  const path = file.path ?? file.name;
  if (path === "-") return "./-";
  return /[;,"]|^\s|\s$/.test(path) ? `"${path.replace(/["\\]/g, "\\$&")}"` : path;
}

export function curlLine({ method, url, files = {}, json }, keyed) {
  const words = ["curl"];
  if (method !== "GET" && method !== "POST") words.push("-X", method);
  if (keyed) words.push("-H", '"Authorization: Bearer $VIRTFACE_API_KEY"');
  for (const [field, file] of Object.entries(files)) words.push("-F", quoted(`${field}=@${fileName(file)}`));
  if (json) words.push("-H", quoted("Content-Type: application/json"), "-d", quoted(JSON.stringify(json)));
  return [...words, quoted(url.href)].join(" ");
}
