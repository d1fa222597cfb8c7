// Whose photo is each file? The server says, by the rules of `virtface enroll`.

const NO_PHOTO = /^(text|video|audio)\/|pdf|zip|json|document|ms-excel/;

export const pathOf = (file) => (file.path ?? file.name).normalize();

export const isList = (file) => /\.(csv|tsv)$/i.test(file.name);

/** A file that says nothing of its type may still be a photo: the server goes by its bytes. */
export const mayBePhoto = (file) => !NO_PHOTO.test(file.type) && !isList(file);

/** The one folder that holds them all, if there is one. */
export function rootOf(files) {
  const [root] = pathOf(files[0]).split("/");
  return files.every((file) => pathOf(file).startsWith(`${root}/`)) ? root : null;
}

const base64Of = async (file) => btoa(Array.from(new Uint8Array(await file.arrayBuffer()), (byte) => String.fromCharCode(byte)).join(""));

/** Resolves to `{groups, leftOut, warnings}`. A group is a planned person, with their `files`. */
export async function planOf(api, gallery, files, { list, signal, nameOf, ...options }) {
  const root = rootOf(files);
  const named = Map.groupBy(files, nameOf ?? ((file) => pathOf(file).slice(root ? root.length + 1 : 0)));
  const json = { files: [...named.keys()], ...options, ...(root && { folder: root }), ...(list && { list: await base64Of(list), list_name: list.name }) };
  const { people, skipped, warnings } = await api.call("POST", ["galleries", gallery, "imports", "plan"], { json, signal });
  const leftOut = skipped.map(({ path, reason }) => ({ path: named.has(path) ? pathOf(named.get(path)[0]) : path, reason }));
  const groups = people.map(({ photos, ...person }) => {
    const theirs = photos.flatMap((path) => named.get(path));
    for (const file of theirs) if (!mayBePhoto(file)) leftOut.push({ path: pathOf(file), reason: "It is not a photo." });
    // Someone who is here already has been told from their namesakes before.
    return { ...person, namesakes: person.enrolled ? [] : person.namesakes, files: theirs.filter(mayBePhoto) };
  });
  return { groups: groups.filter((group) => group.files.length), leftOut, warnings };
}

/** The plan for one person's files. Each is sent in a folder of its own, so that the server only takes out the litter. */
export async function planOfOne(api, gallery, files, signal) {
  const { groups, leftOut } = await planOf(api, gallery, files, { signal, nameOf: (file, n) => `${n}/${pathOf(file)}` });
  const photos = new Set(groups.flatMap((group) => group.files));
  if (!photos.size) throw new Error("There are no photos among those files.");
  return { groups: [{ files: files.filter((file) => photos.has(file)) }], leftOut };
}

/** What a list would change about someone who is enrolled, as `[what, from, to]`. */
export function changesOf({ enrolled, name, metadata, expires_at }) {
  if (!enrolled) return [];
  const when = (time) => time && new Date(time).toLocaleString();
  const details = Object.entries(metadata).map(([key, value]) => [key, Object.hasOwn(enrolled.metadata, key) ? enrolled.metadata[key] : null, value]);
  return [["Name", enrolled.name, name], ["Erase on", when(enrolled.expires_at), when(expires_at)], ...details].filter(([, from, to]) => to && to !== from);
}
