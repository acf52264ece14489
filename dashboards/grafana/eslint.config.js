import typescript from 'typescript-eslint';

export default typescript.config(...typescript.configs.strict, {
  rules: {
    // What a guest wrote is only ever shown as text.
    'no-restricted-syntax': ['error', 'JSXAttribute[name.name="dangerouslySetInnerHTML"]'],
  },
});
