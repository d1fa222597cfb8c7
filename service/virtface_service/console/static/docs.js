import { KEY } from "./api.js";

const key = sessionStorage.getItem(KEY);

/** A key given under Authorize comes first. */
function addConsoleKey(request) {
  const given = Object.keys(request.headers).some((header) => /^(authorization|x-api-key)$/i.test(header));
  if (key && !given && new URL(request.url, location.href).origin === location.origin) request.headers.Authorization = `Bearer ${key}`;
  return request;
}

document.querySelector("#keyed").hidden = !key;
document.documentElement.classList.toggle("dark-mode", matchMedia("(prefers-color-scheme: dark)").matches);

/** The key appears only as a variable, as in the console's own lines. */
function keyedCurl({ fn }) {
  const write = (request) => {
    const line = fn.requestSnippetGenerator_curl_bash(request);
    return key && !/-H '(authorization|x-api-key):/i.test(line) ? line.replace("curl ", () => 'curl -H "Authorization: Bearer $VIRTFACE_API_KEY" ') : line;
  };
  return { fn: { requestSnippetGenerator_keyed: write } };
}

SwaggerUIBundle({
  plugins: [keyedCurl],
  requestSnippetsEnabled: true,
  requestSnippets: { generators: { keyed: { title: "curl", syntax: "bash" } }, languages: ["keyed"] },
  dom_id: "#reference",
  url: new URL("openapi.json", location.href).href,
  deepLinking: true,
  tryItOutEnabled: true,
  displayRequestDuration: true,
  defaultModelsExpandDepth: 0,
  requestInterceptor: addConsoleKey,
  // Or the curl line on the screen would show the key.
  showMutatedRequest: false,
  // The default sends the schema's address to swagger.io.
  validatorUrl: null,
});
