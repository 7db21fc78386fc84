import { expect, test } from 'vitest';
import { runTacet } from './support/cli.ts';

test('the demo calls three operators, and its relay can read nothing of them', async () => {
  const { code, stdout, stderr } = await runTacet(['demo', 'hub']);
  expect(code, stderr).toBe(0);
  expect(stdout).toContain("the agents' names and the texts: none");
  expect(stdout).toContain('financing heard only "Quote a bridge loan"\n');
});
