import js from "@eslint/js";
import globals from "globals";

const CONSOLE = "services/api/console/**";
const PARSES_MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

export default [
  { ignores: ["target/"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-shadow": "error", "no-var": "error", "prefer-const": "error" } },
  { ignores: [CONSOLE], languageOptions: { globals: globals.node } },
  {
    files: [`${CONSOLE}/*.js`],
    languageOptions: { globals: globals.browser },
    rules: {
      "no-restricted-properties": [
        "error",
        ...PARSES_MARKUP.map((property) => ({
          property,
          message: "Build nodes with dom.js, so that users' text stays text.",
        })),
      ],
    },
  },
];
