use super::Locale;

#[rustfmt::skip]
pub(super) const GERMAN: Locale = Locale {
    code: "de",
    function_words: "bitte und oder aber dann danach doch er sie es wir ich du man da so wenn als auch im am in mit",
    articles: "der die das den dem des ein eine",
    feminine_endings: "e ung heit keit schaft ion tät ik ei ur in uhr zahl zeit nacht frau stadt person woche \
        tür hand million nachricht",
    masculine_endings: "^name ^junge ^kunde ^ende ^auge ^gebäude ^ei ampere termin stein schein wein verein ^uhr \
        byte promille",
    ordinal_endings: ["", "", "", ""],
    decimals_as_number: 0,
    and: "und",
    of: "",
    per: "pro",
    to: "bis",
    against: "zu",
    out_of: "von",
    times: "mal",
    with_cents: "und",
    half: ["ein halber", "eine halbe", "einhalb"],
    denominators: &[],
    signs: &[
        (",", "Komma"), (".", "Punkt"), ("+", "plus"), ("=", "gleich"), ("× x", "mal"), ("±", "plus minus"),
        ("<", "kleiner als"), (">", "größer als"), ("~ ≈", "etwa"), ("&", "und"), ("§", "Paragraf"),
    ],
    months: "Januar Februar März April Mai Juni Juli August September Oktober November Dezember",
    date_joiner: " ",
    before_date: "am vom zum den dem der bis ab seit",
    before_time: "um ab gegen von",
    clock_words: "Uhr uhr h",
    clock: ["{hours}", "{hours} {minute}"],
    scales: &[
        ("million millionen mio mio.", "Million|Millionen"),
        ("milliarde milliarden mrd mrd.", "Milliarde|Milliarden"), ("billion billionen", "Billion|Billionen"),
    ],
    units: &[
        ("mm", "Millimeter"), ("cm", "Zentimeter"), ("m", "Meter"), ("km", "Kilometer"), ("μm", "Mikrometer"),
        ("m² m2", "Quadratmeter"), ("km² km2", "Quadratkilometer"), ("cm² cm2", "Quadratzentimeter"),
        ("m³ m3", "Kubikmeter"), ("cm³ cm3", "Kubikzentimeter"), ("ha", "Hektar"), ("ft", "Fuß"),
        ("mg", "Milligramm"), ("g", "Gramm"), ("kg", "Kilogramm"), ("t", "Tonne|Tonnen"), ("ml mL", "Milliliter"),
        ("cl", "Zentiliter"), ("l L", "Liter"), ("ms", "Millisekunde|Millisekunden"),
        ("s Sek.", "Sekunde|Sekunden"), ("min Min.", "Minute|Minuten"), ("h Std.", "Stunde|Stunden"),
        ("km/h kph", "Kilometer pro Stunde"), ("mph", "Meile pro Stunde|Meilen pro Stunde"), ("%", "Prozent"),
        ("‰", "Promille"), ("°", "Grad"), ("°C °c", "Grad Celsius"), ("°F", "Grad Fahrenheit"), ("W", "Watt"),
        ("kW", "Kilowatt"), ("kWh kwh", "Kilowattstunde|Kilowattstunden"), ("V", "Volt"), ("mV mv", "Millivolt"),
        ("Hz", "Hertz"), ("kHz", "Kilohertz"), ("MHz", "Megahertz"), ("GHz", "Gigahertz"),
        ("kcal", "Kilokalorie|Kilokalorien"), ("hPa", "Hektopascal"), ("dB", "Dezibel"), ("kB KB", "Kilobyte"),
        ("MB", "Megabyte"), ("GB", "Gigabyte"), ("TB", "Terabyte"), ("Uhr", "Uhr"), ("EL", "Esslöffel"),
        ("TL", "Teelöffel"),
    ],
    currencies: &[
        ("€ EUR EURO", "Euro, Cent"), ("$ US$ USD DOLLAR", "Dollar, Cent"), ("£ GBP", "Pfund, Penny|Pence"),
        ("CHF", "Franken, Rappen"), ("¥ JPY", "Yen"), ("₽ RUB", "Rubel, Kopeke|Kopeken"),
        ("₹ INR", "Rupie|Rupien"), ("R$ BRL", "Real, Centavo|Centavos"),
    ],
    titles: &[
        ("Dr.", "Doktor"), ("Prof.", "Professor"), ("Hr.", "Herr"), ("Hrn.", "Herrn"), ("z.B.", "zum Beispiel"),
        ("d.h.", "das heißt"), ("u.a.", "unter anderem"), ("z.T.", "zum Teil"), ("bzw.", "beziehungsweise"),
        ("ca.", "circa"), ("ggf.", "gegebenenfalls"), ("evtl.", "eventuell"), ("inkl.", "inklusive"),
        ("zzgl.", "zuzüglich"), ("vgl.", "vergleiche"), ("lt.", "laut"), ("Pck.", "Päckchen"), ("med.", "med"),
        ("mind.", "mindestens"), ("bspw.", "beispielsweise"),
    ],
    labels: &[
        ("Nr.", "Nummer"), ("S.", "Seite"), ("Abs.", "Absatz"), ("Pos.", "Position"), ("Art.", "Artikel"), ("Bd.", "Band"),
        ("Kap.", "Kapitel"), ("Abb.", "Abbildung"), ("Tel.", "Telefon"), ("Str.", "Straße"),
    ],
    closers: &[
        ("usw.", "und so weiter"), ("etc.", "et cetera"), ("v.Chr.", "vor Christus"), ("n.Chr.", "nach Christus"),
        ("Jh.", "Jahrhundert"), ("MwSt.", "Mehrwertsteuer"),
    ],
    before_roman: "kapitel band teil akt",
    kings: "Benedikt Charles Franz Friedrich Georg Heinrich Johannes Joseph Karl Leo Ludwig Napoleon Otto Paul \
        Pius Ramses Wilhelm",
    queens: "Elisabeth Elizabeth Katharina Maria",
};
