import { flag } from '@tacet/runtime/settings';
import { objectsIn } from '@tacet/shared/a2a';
import { z } from 'zod';
import type { Run } from '../command.ts';
import { printJson, table } from '../output.ts';
import { oneLine } from './answers.ts';
import { calling, callSchema } from './calling.ts';

export const card: Run = async ({ args: [address = ''], settings: read }) => {
  const settings = await read(callSchema.extend({ extended: flag.default(false) }));
  await calling(address, settings, async ({ agent, call, headers }) => {
    printJson(await (settings.extended ? call('GetExtendedAgentCard', {}) : agent().card({ headers })));
  });
};

export const agents: Run = async ({ args: [target = ''], settings: read }) => {
  const settings = await read(callSchema.extend({ skill: z.string().optional() }));
  await calling(target, settings, async ({ caller, address }) => {
    const listed = await caller.agents(address, settings.skill);
    if (settings.json) return printJson(listed);
    if (listed.length === 0) return console.error(settings.skill ? 'No agent has that skill.' : 'No agent is listed.');
    const rows = listed.map((each) => {
      const skills = objectsIn(each.card.skills).map((skill) => oneLine(skill.id));
      return [oneLine(each.name), skills.join(','), oneLine(each.address)];
    });
    console.log(table([['NAME', 'SKILLS', 'ADDRESS'], ...rows]));
  });
};
