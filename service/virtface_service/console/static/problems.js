// Failures in an operator's words. The server writes for programmers, so its cures name options that have no place here.

const FIELD = /^(image(_[ab])?|embedding)(?<position> \d+)?: /;
// A name between backticks is an option, while several words there are a command that an operator can run.
const FOR_PROGRAMMERS = /`[^` ]+`|\b\w+=\w|\b(GET|PUT|POST|PATCH|DELETE)\b|\/v1\//;

const OWN_WORDS = {
  no_face: "No face was found. Use a photo that shows the whole face, sharp and not too far away.",
  multiple_faces: "The photo shows several faces, and none stands out.",
  duplicate_face: "This face matches someone who is already enrolled.",
  different_person: "These faces seem to be of two different people.",
  protected: "The gallery is protected. Turn that off in its settings first.",
  forbidden: "Your key does not allow this.",
};

function plainWords(code, detail, field) {
  if (field === "expires_at") return "That time has passed, or cannot be read. Choose a later one.";
  const whole = detail.replace(FIELD, "").replace(/^`image\w*` is/, "The file is");
  const sentences = whole.split(/(?<=\.) /).filter((each) => !FOR_PROGRAMMERS.test(each));
  return OWN_WORDS[code] ?? (sentences.join(" ") || whole);
}

export class Problem extends Error {
  /** `position` is that of the photo at fault among several, from 1. */
  constructor({ code, detail, field, person, similarity, outsiders }) {
    super(plainWords(code, detail, field));
    Object.assign(this, { code, detail, field, person, similarity, outsiders, position: Number(detail.match(FIELD)?.groups.position) });
  }
}

/** For `catch`, where it is no failure that a thing is absent. */
export function unlessMissing(error) {
  if (error.code !== "not_found") throw error;
  return null;
}
