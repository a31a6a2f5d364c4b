// The address holds what is shown, as in #level=refined&well=B07&image=a%2Fb.png&zoom=4_120_80.
// A control only changes the address, and the page follows that. So links, a reload and Back all work alike.
//
// level, order        The level, and the ranking that orders the gallery.
// show, by            The quantity on the plate maps, and the grouping of the table below them.
// plate, well         The well whose images are listed.
// filter, sort        Of the table of images. Those of the others begin with group- and failure-.
// image, crop, zoom   The large view. `list` names the list that it was opened from.

// Browsers refuse a page that rewrites its address at every move of the mouse.
const AMENDMENT_DELAY_MS = 200;
const CLOSED = { image: null, crop: null, zoom: null, list: null };
let amendment = null;

// A field that is absent is undefined, but there is always a level.
function readAddress() {
  const address = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  return { ...address, level: report.levels.includes(address.level) ? address.level : report.firstLevel };
}

// An empty value takes its field out.
function addressWith(changes) {
  const fields = Object.entries({ ...readAddress(), ...changes });
  return `#${new URLSearchParams(fields.filter(([, value]) => value))}`;
}

// A step that Back undoes.
function go(changes) {
  finishAmendment();
  location.hash = addressWith(changes);
  followAddress(); // now, since the browser tells of the change only later
}

// A change within a step, such as one more letter in a filter.
function amend(changes) {
  history.replaceState(null, "", addressWith(changes));
  followAddress();
}

function amendSoon(changes) {
  clearTimeout(amendment?.timer);
  amendment = { changes, hash: location.hash, timer: setTimeout(finishAmendment, AMENDMENT_DELAY_MS) };
}

function finishAmendment() {
  const due = amendment;
  amendment = null;
  if (due?.hash === location.hash) amend(due.changes); // after Back it would belong to another step
}

function imageFields(row, list, crop = 0) {
  return { image: report.table.ids[row], list, crop, zoom: null };
}

// Other fields may have changed since a link was made, so its target is renewed before each use.
function link(changes, properties, ...children) {
  const anchor = element("a", properties, ...children);
  const renew = () => void (anchor.href = addressWith(changes));
  Object.assign(anchor, { onclick: renew, onpointerdown: renew });
  renew();
  return anchor;
}

// An image's name in a list. It opens the picture, or the reason why there is none.
function imageLink(row, list) {
  const properties = pictureOf(row) ? {} : { className: "undrawn", title: whyNoPicture(row) };
  return link(imageFields(row, list), properties, nameElement(report.table.ids[row]));
}

// A labelled menu that sets one field of the address to the title that is chosen.
class Menu {
  constructor(label, field, alsoChanges = {}) {
    // A browser would put back an old choice after Back, and tell no one.
    this.select = element("select", { name: field, autocomplete: "off" });
    this.select.onchange = () => go({ ...alsoChanges, [field]: this.select.value });
    this.label = element("label", {}, `${label} `, this.select);
  }

  // Gives the place of the title that is shown, which is the first if none is `wanted`.
  show(titles, wanted) {
    this.select.replaceChildren(...titles.map((title) => element("option", { value: title }, title)));
    this.select.selectedIndex = Math.max(titles.indexOf(wanted), 0);
    return this.select.selectedIndex;
  }
}

// Whether what a part of the page depends on is other than when this was last asked under the same name.
function hasChanged(part, name, ...values) {
  part.seen ??= {};
  const before = part.seen[name];
  part.seen[name] = values;
  return !before || values.some((value, place) => value !== before[place]);
}
