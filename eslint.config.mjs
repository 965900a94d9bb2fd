import js from "@eslint/js";
import globals from "globals";

const FIGURES = "lib/tokenbook/course/display/figures";

export default [
  { ignores: ["_build/", ".venv/", ".peers/", "runs/", "work/"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.browser } },
  // A figure is one plain script: base.js, and then its own file.
  { files: [`${FIGURES}/*.js`], languageOptions: { sourceType: "script" } },
  { files: [`${FIGURES}/base.js`], rules: { "no-unused-vars": ["error", { vars: "local" }] } },
  {
    files: [`${FIGURES}/*.js`],
    ignores: [`${FIGURES}/base.js`],
    languageOptions: {
      globals: Object.fromEntries(
        ["data", "root", "element", "button", "slider", "menu", "statusLine"].map((name) => [
          name,
          "readonly",
        ]),
      ),
    },
  },
];
