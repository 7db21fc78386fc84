/** What help says of each word that is no command by itself. */
export const GROUPS: Readonly<Record<string, string>> = {
  keys: "manage a gateway's keys",
  account: "manage a gateway's accounts",
  store: "manage a gateway's store",
  task: 'act on your tasks',
  tokens: 'stock your wallet',
  ca2a: 'delegate authority',
  records: "read a gateway's delegation records",
  testbed: 'set observers on the traffic',
};
