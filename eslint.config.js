import js from "@eslint/js";

const MARKUP_SINKS = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

export default [
  { ignores: ["target/"] },
  js.configs.recommended,
  {
    rules: {
      eqeqeq: "error",
      "no-eval": "error",
      "no-restricted-properties": ["error", ...MARKUP_SINKS.map((property) => ({ property, message: "Use text nodes." }))],
      // tsc checks names, and knows the browser's.
      "no-undef": "off",
      "no-var": "error",
      "prefer-const": "error",
    },
  },
];
