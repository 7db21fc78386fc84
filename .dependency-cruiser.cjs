/** The workspaces that each may import, besides itself. */
const MAY_IMPORT = {
  shared: [],
  runtime: ['shared'],
  ca2a: ['shared', 'runtime'],
  relay: ['shared', 'runtime'],
  gateway: ['shared', 'runtime', 'ca2a'],
  client: ['shared', 'runtime', 'ca2a'],
  loadtest: ['shared', 'runtime', 'ca2a', 'relay', 'gateway', 'client'],
};
const WORKSPACES = [...Object.keys(MAY_IMPORT), 'cli'];

module.exports = {
  forbidden: [
    ...Object.entries(MAY_IMPORT).map(([name, allowed]) => ({
      name: `${name}-imports`,
      from: { path: `^${name}/src/` },
      to: { path: `^(${WORKSPACES.filter((other) => other !== name && !allowed.includes(other)).join('|')})/` },
    })),
    {
      name: 'relay-cannot-decrypt',
      from: { path: '^relay/src/' },
      to: {
        path: '^shared/src/',
        pathNot: '^shared/src/((http|errors|trunk|consistency)/|directory/(directory|signed)|tokens/voucher)',
        reachable: true,
      },
    },
    {
      name: 'ca2a-takes-only-limits',
      from: { path: '^ca2a/src/' },
      to: { path: '^runtime/src/', pathNot: '^runtime/src/limits' },
    },
    {
      name: 'shared-does-no-io',
      from: { path: '^shared/src/' },
      to: { dependencyTypes: ['core'], pathNot: '^(node:)?(buffer|crypto|module|util)$' },
    },
    {
      // That file loads sodium-native, which is optional, so a static import would fail where it is not installed.
      name: 'shared-loads-no-modules',
      from: { path: '^shared/src/', pathNot: '^shared/src/hpke/primitives\\.ts$' },
      to: { dependencyTypes: ['core'], path: '^(node:)?module$' },
    },
    {
      name: 'front-needs-no-back',
      from: { path: '^gateway/src/front/' },
      to: { path: '^gateway/src/back/', reachable: true },
    },
    {
      name: 'back-needs-no-front',
      from: { path: '^gateway/src/back/' },
      to: { path: '^gateway/src/front/', reachable: true },
    },
    {
      name: 'cell-engine-and-keys-need-no-calls',
      from: { path: '^gateway/src/front/(keys/|edge/(index|keys)\\.ts)' },
      to: { path: '^gateway/src/(front/(calls|tokens)/|service\\.ts)', reachable: true },
    },
    { name: 'source-needs-no-tests', from: { path: '/src/' }, to: { path: '(^|/)test/', pathNot: 'node_modules' } },
    { name: 'no-cycles', from: {}, to: { circular: true } },
    { name: 'resolvable', from: {}, to: { couldNotResolve: true } },
  ].map((rule) => ({ severity: 'error', ...rule })),
  options: {
    doNotFollow: { path: 'node_modules' },
    tsPreCompilationDeps: true,
    enhancedResolveOptions: {
      exportsFields: ['exports'],
      conditionNames: ['import', 'node', 'require', 'types', 'default'],
    },
  },
};
