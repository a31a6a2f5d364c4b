// The address holds what is shown, as in #level=refined&image=a%2Fb.png&crop=2.
// A control only changes the address, and the page follows that. So links, a reload and Back all work alike.

function readAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const level = fields.get("level");
  return {
    level: report.levels.includes(level) ? level : report.firstLevel,
    image: fields.get("image"),
    crop: Number(fields.get("crop")) || 0,
  };
}

function addressWith(changes) {
  const { level, image, crop } = { ...readAddress(), ...changes };
  const fields = new URLSearchParams({ level });
  if (image !== null) fields.set("image", image);
  if (image !== null && crop) fields.set("crop", crop);
  return `#${fields}`;
}

function go(changes) {
  location.hash = addressWith(changes);
  followAddress(); // now, since the browser tells of the change only later
}

function imageAddress(row, crop = 0) {
  return addressWith({ image: report.table.ids[row], crop });
}

// An image's name, which opens its picture if it has one.
function imageLink(row) {
  const name = nameElement(report.table.ids[row]);
  return pictureOf(row) ? element("a", { href: imageAddress(row) }, name) : name;
}
