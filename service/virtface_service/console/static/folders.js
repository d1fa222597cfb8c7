// Whose photo is each file of a folder? The rules are those of `virtface enroll`.

const LITTER = /^(\..*|(eh)?thumbs\.db|desktop\.ini|icon\r|__macosx|@eadir|\$recycle\.bin|lost\+found)$/i;

/** An unpacked archive adds a level, and everyone in it would be taken for one person. */
function refuseWrapper(paths) {
  const inside = paths.filter((parts) => parts.length > 2);
  const deeper = inside.filter((parts) => parts.length > 3).map((parts) => parts[2]);
  const holders = new Set(inside.map((parts) => `${parts[0]}/${parts[1]}`));
  if (holders.size === 1 && new Set(deeper).size > 1 && deeper.length > inside.length / 2) {
    const [outer, inner] = inside[0];
    throw new Error(`The folder ${outer} holds only ${inner}, which holds further folders. If those are people, choose ${inner} instead.`);
  }
}

/** `{file, person}` for each `folder/<person>/…/photo`. A chosen folder with no folders inside is one person's. */
export function labelledPhotos(files) {
  const order = new Intl.Collator("en", { numeric: true });
  const photos = files
    .map((file) => ({ file, parts: (file.path ?? file.name).split("/") }))
    .filter(({ parts }) => !parts.slice(1).some((part) => LITTER.test(part)))
    .sort((a, b) => order.compare(a.parts.join("/"), b.parts.join("/")));
  if (!photos.length) throw new Error("That folder holds no photos.");
  refuseWrapper(photos.map(({ parts }) => parts));
  const nested = new Set(photos.filter(({ parts }) => parts.length > 2).map(({ parts }) => parts[0]));
  return photos.map(({ file, parts }) => ({ file, person: parts.slice(0, -1)[nested.has(parts[0]) ? 1 : 0] }));
}
